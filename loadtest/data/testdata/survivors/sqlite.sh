# One sqlite3 process, which is in the middle of a transaction most of the time.
. ./steps.sh
insert() {
	echo "COMMIT; BEGIN; INSERT INTO steps VALUES ($1, $2, randomblob(300000));"
	[ "$1" -ge 4 ] || echo "INSERT INTO scratch VALUES (zeroblob(12000000) || 'x');"
}
{
	echo "PRAGMA journal_mode = WAL; PRAGMA temp_store = MEMORY; CREATE TEMP TABLE scratch (data);"
	echo "CREATE TABLE steps (n INTEGER PRIMARY KEY, value, data); BEGIN;"
	steps insert
	echo "COMMIT;"
} | sqlite3 -bail steps.db
[ "$(sqlite3 steps.db 'PRAGMA integrity_check')" = ok ]
ask "answer?$(sqlite3 steps.db "SELECT 'n=' || count(*) || '&sum=' || sum(value) FROM steps")"
