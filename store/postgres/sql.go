package postgres

import (
	"encoding/binary"
	"time"

	"github.com/jackc/pgx/v5/pgtype"
)

type statement struct {
	name, sql      string
	parameterTypes []uint32
}

var (
	beginStatement         = &statement{"begin", `BEGIN ISOLATION LEVEL READ COMMITTED`, nil}
	commitStatement        = &statement{"commit", `COMMIT`, nil}
	inspectStatement       = &statement{"inspect", inspectSQL, nil}
	writeSettingsStatement = &statement{"write_settings", writeSettingsSQL, []uint32{pgtype.TextOID}}
	readSettingsStatement  = &statement{"read_settings", `SELECT ` + indexScanSQL, nil}
	sweepSettingsStatement = &statement{"sweep_settings", sweepSettingsSQL, nil}
	readStatement          = &statement{"read", readSQL, []uint32{pgtype.ByteaArrayOID}}
	insertStatement        = &statement{"insert", insertSQL, []uint32{pgtype.ByteaArrayOID, pgtype.ByteaArrayOID, pgtype.Int8ArrayOID}}
	updateStatement        = &statement{"update", updateSQL, []uint32{pgtype.ByteaArrayOID, pgtype.ByteaArrayOID, pgtype.Int8ArrayOID, pgtype.ByteaArrayOID}}
	sweepStatement         = &statement{"sweep", sweepSQL, []uint32{pgtype.Int8OID}}
	scanStatement          = &statement{"scan", scanSQL, []uint32{pgtype.ByteaOID}}

	statements = []*statement{
		beginStatement, commitStatement, inspectStatement, writeSettingsStatement, readSettingsStatement,
		sweepSettingsStatement, readStatement, insertStatement, updateStatement, sweepStatement, scanStatement,
	}
)

// decodeRemaining decodes the column that remainingSQL produces.
func decodeRemaining(column []byte) time.Duration {
	return time.Duration(binary.BigEndian.Uint64(column)) * time.Microsecond
}

const (
	// Values are encrypted and do not compress, hence STORAGE EXTERNAL. The advisory lock ("idemgate" in ASCII)
	// serializes processes that start together, because IF NOT EXISTS alone fails in a race.
	createSQL = `
		SELECT pg_advisory_xact_lock(7594306392213779557);
		CREATE TABLE IF NOT EXISTS idemgate_records (
			id      bytea PRIMARY KEY CHECK (octet_length(id) = 32),
			value   bytea NOT NULL,
			expires timestamptz NOT NULL
		);
		ALTER TABLE idemgate_records ALTER value SET STORAGE EXTERNAL;
		CREATE INDEX IF NOT EXISTS idemgate_records_expires ON idemgate_records (expires)`

	sessionSQL = `SELECT to_regclass('idemgate_records') IS NOT NULL, pg_backend_pid()`

	// Keepalives abort the transaction, and release the locks, of a client that becomes unreachable during a batch.
	keepaliveSQL = `
		SELECT set_config('tcp_keepalives_idle', '5', false), set_config('tcp_keepalives_interval', '2', false),
			set_config('tcp_keepalives_count', '3', false)`

	// The columns are: read-only, fsync off, table unlogged, only asynchronous standbys.
	inspectSQL = `
		SELECT current_setting('transaction_read_only') = 'on', current_setting('fsync') = 'off',
			(SELECT relpersistence <> 'p' FROM pg_class WHERE oid = 'idemgate_records'::regclass),
			current_setting('synchronous_standby_names') = '' AND EXISTS (SELECT FROM pg_stat_replication)`

	// These settings force an index scan, whatever the table's size was when the plan was cached,
	// so that rows are locked in id order.
	indexScanSQL = `
		set_config('enable_seqscan', 'off', true), set_config('enable_bitmapscan', 'off', true),
		set_config('plan_cache_mode', 'force_generic_plan', true), set_config('jit', 'off', true)`

	// The settings are local to the transaction, because a pooler may run each in a different session.
	writeSettingsSQL = `
		SELECT set_config('lock_timeout', $1, true), set_config('synchronous_commit',
			CASE current_setting('synchronous_commit') WHEN 'remote_apply' THEN 'remote_apply' ELSE 'on' END, true),` + indexScanSQL

	// A lost deletion is repeated, so the sweep does not hold its locks during a WAL flush.
	sweepSettingsSQL = `SELECT set_config('synchronous_commit', 'off', true),` + indexScanSQL

	// statement_timestamp precedes the snapshot, so the result can only overestimate the remaining time.
	remainingSQL = `(extract(epoch FROM greatest(expires, statement_timestamp()) - statement_timestamp()) * 1000000)::bigint`

	readSQL = `
		SELECT id, CASE WHEN expires > statement_timestamp() THEN value END, ` + remainingSQL + `
		FROM idemgate_records WHERE id = ANY($1)`

	insertSQL = `
		INSERT INTO idemgate_records (id, value, expires)
		SELECT id, value, clock_timestamp() + ttl * interval '1 microsecond'
		FROM unnest($1::bytea[], $2::bytea[], $3::bigint[]) AS op (id, value, ttl)
		ON CONFLICT (id) DO NOTHING
		RETURNING id`

	// A claim of an expired row has no old value. A deletion has no new one, and leaves an
	// empty, expired row to the sweep: one statement then takes all of a batch's row locks.
	updateSQL = `
		UPDATE idemgate_records AS r
		SET value = coalesce(op.value, ''),
			expires = CASE WHEN op.value IS NULL THEN '-infinity' ELSE clock_timestamp() + op.ttl * interval '1 microsecond' END
		FROM unnest($1::bytea[], $2::bytea[], $3::bigint[], $4::bytea[]) AS op (id, value, ttl, old)
		WHERE r.id = ANY($1) AND r.id = op.id
			AND CASE WHEN r.expires > clock_timestamp() THEN r.value = op.old ELSE op.old IS NULL END
		RETURNING r.id`

	// The outer condition excludes a row that was claimed again concurrently.
	sweepSQL = `
		DELETE FROM idemgate_records
		WHERE expires <= now() AND id = ANY(ARRAY(
			SELECT id FROM idemgate_records WHERE expires <= now() ORDER BY expires LIMIT $1 FOR UPDATE SKIP LOCKED))
		RETURNING true`

	// A page ends at 2,000 rows, or with the row with which it exceeds 4 MiB.
	scanSQL = `
		SELECT id, value, ` + remainingSQL + ` FROM (
			SELECT *, sum(octet_length(value)) OVER (ORDER BY id) - octet_length(value) AS before FROM (
				SELECT * FROM idemgate_records WHERE id > $1 AND expires > statement_timestamp() ORDER BY id LIMIT 2000
			) AS page
		) AS sized WHERE before < 4194304 ORDER BY id`
)
