BEGIN TRANSACTION;
CREATE TABLE corrections (
    id TEXT PRIMARY KEY,
    kind TEXT NOT NULL,
    author TEXT NOT NULL,
    created REAL NOT NULL,
    fields TEXT NOT NULL,
    undone REAL,
    undone_by TEXT
);
INSERT INTO "corrections" VALUES('c-b3f2ff535470','cause','Ada',1.79854580388981270789e+09,'{"cluster": "east", "job_id": "4100", "time": 1772438600.0, "attempt": "a8d9250ea96b", "category": "storage"}',NULL,NULL);
INSERT INTO "corrections" VALUES('c-9321fb1f0a6d','pause','Ada',1.79854580390305352215e+09,'{"cluster": "east", "job_id": "4107", "time": 1772439735.0, "attempt": "9929c5b6e497", "start": 1772439855.0, "end": 1772440155.0}',NULL,NULL);
INSERT INTO "corrections" VALUES('c-790c11567f1f','split','Ada',1.7985458039237163067e+09,'{"cluster": "east", "job_id": "4114", "time": 1772440870.0, "attempt": "100bb739fdfb"}',NULL,NULL);
INSERT INTO "corrections" VALUES('c-00113b5e0081','split','Ada',1.79854580438496565821e+09,'{"cluster": "east", "job_id": "4121", "time": 1772441985.0, "attempt": "d8d4342c1187"}',NULL,NULL);
INSERT INTO "corrections" VALUES('c-50b500a47829','merge','Ada',1.79854580484167313574e+09,'{"cluster": "east", "job_id": "4114", "time": 1772440870.0, "attempt": "100bb739fdfb", "other_attempt": "9929c5b6e497", "other_job_id": "4107", "other_time": 1772439735.0}',NULL,NULL);
CREATE TABLE places (
    kind TEXT NOT NULL,
    name TEXT NOT NULL,
    subfolders INTEGER NOT NULL,
    settings TEXT NOT NULL,
    import_id TEXT
);
INSERT INTO "places" VALUES('cluster','east',0,'{"timezone": "UTC"}','20261229-120322-7ad4e5');
INSERT INTO "places" VALUES('folder','/scratch/logs',1,'{"timezone": "Europe/Berlin", "cluster": "west", "date_order": "dmy"}',NULL);
COMMIT;
