// Calls to the HTTP API. Addresses are relative, so the console also works under a proxy's prefix.

const TOKEN = "kvstore-token";
const PATIENCE_MS = 60_000;

export class ApiError extends Error {
  constructor(code, detail, status = 0) {
    super(detail);
    this.code = code;
    this.status = status;
  }
}

/** The token lasts as long as the tab, and goes only to this origin. */
export const token = {
  get: () => sessionStorage.getItem(TOKEN),
  set: (value) => sessionStorage.setItem(TOKEN, value),
  clear: () => sessionStorage.removeItem(TOKEN),
};

/** A template tag that escapes what is put in: at`v1/kv/${table}/${key}`. */
export function at(literals, ...names) {
  if (names.some((name) => name === "." || name === "..")) {
    throw new ApiError(
      "invalid",
      "A browser cannot send the name “.” or “..”. Use the command line.",
    );
  }
  return String.raw(literals, ...names.map(encodeURIComponent));
}

/** Leaves out what is empty. */
export function withQuery(path, query = {}) {
  const given = Object.entries(query).filter(([, value]) => value != null && value !== "");
  return given.length ? `${path}?${new URLSearchParams(given)}` : path;
}

/** The successful Response. Anything else is thrown as an ApiError. */
export async function send(
  method,
  path,
  { query, body, headers, bearer = token.get(), patienceMs = PATIENCE_MS } = {},
) {
  let response;
  try {
    response = await fetch(withQuery(path, query), {
      method,
      body,
      headers: { Authorization: `Bearer ${bearer}`, ...headers },
      cache: "no-store",
      signal: AbortSignal.timeout(patienceMs),
    });
  } catch {
    const doubt = method === "GET" ? "" : " The change may or may not have been made.";
    throw new ApiError("unreachable", `${location.host} does not answer.${doubt}`);
  }
  if (response.ok) return response;
  const problem = await response.json().catch(() => ({}));
  const detail = problem.detail ?? `The answer was HTTP ${response.status}.`;
  throw new ApiError(problem.code ?? "failed", detail, response.status);
}

export async function call(method, path, { json, ...options } = {}) {
  const response = await send(method, path, { body: JSON.stringify(json), ...options });
  return JSON.parse(await response.text(), keepDigits);
}

export const get = (path, query) => call("GET", path, { query });
export const post = (path, json) => call("POST", path, { json });

/** A 64-bit integer may not fit a JavaScript number. It is exact as text, and near in sums. */
class LongNumber {
  constructor(digits) {
    this.digits = digits;
  }
  toJSON = () => JSON.rawJSON(this.digits);
  toString = () => this.digits;
  valueOf = () => Number(this.digits);
}

function keepDigits(_, value, context) {
  const rounded = Number.isInteger(value) && !Number.isSafeInteger(value);
  return rounded && context ? new LongNumber(context.source) : value;
}
