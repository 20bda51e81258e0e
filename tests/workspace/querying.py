"""Runs SQL over a workspace's tables in this process, without the users' sandbox."""

import polars as pl

from trainledger.views.sql import database


def select(workspace, names, sql):
    with database.parquet_files(workspace, names) as files:
        frames = {name: pl.read_parquet(path.read_bytes()) for name, path in files.items()}
    return database.select(frames, sql)
