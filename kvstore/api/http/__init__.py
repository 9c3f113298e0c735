"""The HTTP API. Handlers call the ordinary client, so they share its checks, batching and retries.

To add a feature, declare its routes in a new file under routes/ and list that file in
routes/__init__.py. Matching, the checks of parameters, metrics and the OpenAPI document follow.
"""
