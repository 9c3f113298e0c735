"""The named choices of `kvstore chaos`, apart so that its help loads nothing else."""

from enum import StrEnum


class Via(StrEnum):
    BOTH = "both"
    CLIENT = "client"
    HTTP = "http"


class Subject(StrEnum):
    KVSTORE = "kvstore"
    ETCD = "etcd"
    ETCD_SERIALIZABLE = "etcd-serializable"
