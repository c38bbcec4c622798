"""Stores the pages that sites.csv lists. It knows nothing of Rekindle."""

import csv
import sqlite3
import urllib.request

db = sqlite3.connect("crawl.db")
db.execute("PRAGMA cache_size = 1")  # so that an open transaction reaches the file
db.execute("CREATE TABLE IF NOT EXISTS pages (url TEXT PRIMARY KEY, body BLOB)")

with open("sites.csv") as sites, open("crawl.log", "a", buffering=1) as log:
    for (url,) in csv.reader(sites):
        if db.execute("SELECT 1 FROM pages WHERE url = ?", [url]).fetchone():
            continue
        with db:
            db.execute("INSERT INTO pages VALUES (?, zeroblob(100000))", [url])
            print("fetching", url, file=log)
            body = urllib.request.urlopen(url).read()
            db.execute("UPDATE pages SET body = ? WHERE url = ?", [body, url])

print(*db.execute("PRAGMA integrity_check").fetchone())
for (body,) in db.execute("SELECT body FROM pages ORDER BY rowid"):
    print(body.decode())
