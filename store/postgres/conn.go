package postgres

import (
	"context"
	"fmt"
	"net"
	"strconv"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgtype"

	"github.com/idemgate/idemgate/store/internal/connection"
)

var binaryFormat = []int16{pgtype.BinaryFormatCode}

// conn is one connection, used by one goroutine at a time.
type conn struct {
	pg    *pgconn.PgConn
	types *pgtype.Map
	// prepared is false behind a pooler, which may run each transaction in a different session.
	prepared      bool
	multipleHosts bool
}

func (c *conn) Socket() net.Conn { return c.pg.Conn() }

func (c *conn) Close() {
	// The Terminate message only avoids an entry in the server's log, so its timeout is short.
	ctx, cancel := context.WithTimeout(context.Background(), 10*time.Millisecond)
	defer cancel()
	c.pg.Close(ctx)
}

func (b *Backend) dial(ctx context.Context) (*conn, error) {
	config, err := b.options.parseConfig()
	if err != nil {
		return nil, err
	}
	config.DialFunc = func(ctx context.Context, network, addr string) (net.Conn, error) {
		return connection.Dial(ctx, b.group.Context, network, addr)
	}
	pg, err := pgconn.ConnectConfig(ctx, config)
	if err != nil {
		return nil, err
	}
	c := &conn{pg: pg, types: pgtype.NewMap(), multipleHosts: hasMultipleHosts(config)}
	if err = c.initSession(ctx); err == nil {
		err = b.inspectServer(ctx, c)
	}
	if err != nil {
		c.Close()
		return nil, err
	}
	return c, nil
}

// initSession creates the table and prepares every statement, so that no operation spends a round trip on either.
func (c *conn) initSession(ctx context.Context) error {
	results, err := c.pg.Exec(ctx, sessionSQL).ReadAll()
	if err != nil {
		return err
	}
	row := results[0].Rows[0]
	if tableExists := string(row[0]) == "t"; !tableExists {
		if err := c.pg.Exec(ctx, createSQL).Close(); err != nil {
			return fmt.Errorf("creating the table idemgate_records: %w", err)
		}
	}
	// A pooler reports a process id of its own in the handshake.
	if string(row[1]) != strconv.FormatUint(uint64(c.pg.PID()), 10) {
		return nil
	}
	c.prepared = true
	pipeline := c.pg.StartPipeline(ctx)
	pipeline.SendQueryParams(keepaliveSQL, nil, nil, nil, nil)
	for _, s := range statements {
		pipeline.SendPrepare(s.name, s.sql, s.parameterTypes)
	}
	if err := pipeline.Sync(); err != nil {
		return err
	}
	return pipeline.Close()
}

// rowHandler receives a row's columns in binary format. They are valid only during the call.
type rowHandler func(columns [][]byte)

// pipeline is a sequence of statements that is sent in one round trip.
type pipeline struct {
	conn  *conn
	batch pgconn.Batch
	// handlers has one element for each statement.
	handlers []statementHandler
	err      error
}

// statementHandler holds a statement's optional callbacks.
type statementHandler struct {
	onRow     rowHandler
	onSuccess func()
}

// onSuccess sets the function to call when the statement added last has succeeded.
func (p *pipeline) onSuccess(callback func()) { p.handlers[len(p.handlers)-1].onSuccess = callback }

func (p *pipeline) add(s *statement, onRow rowHandler, arguments ...any) {
	values := make([][]byte, len(arguments))
	for i, argument := range arguments {
		var err error
		if values[i], err = p.conn.types.Encode(s.parameterTypes[i], pgtype.BinaryFormatCode, argument, []byte{}); err != nil {
			p.err = err
		}
	}
	var formats []int16
	if len(values) > 0 {
		formats = binaryFormat
	}
	if p.conn.prepared {
		p.batch.ExecPrepared(s.name, values, formats, binaryFormat)
	} else {
		p.batch.ExecParams(s.sql, values, s.parameterTypes, formats, binaryFormat)
	}
	p.handlers = append(p.handlers, statementHandler{onRow: onRow})
}

// execute sends the statements, and passes each row to its handler before it reads the next.
func (p *pipeline) execute(ctx context.Context) error {
	if p.err != nil {
		return p.err
	}
	results := p.conn.pg.ExecBatch(ctx, &p.batch)
	for _, handler := range p.handlers {
		if !results.NextResult() {
			break
		}
		rows := results.ResultReader()
		for handler.onRow != nil && rows.NextRow() {
			handler.onRow(rows.Values())
		}
		if _, err := rows.Close(); err != nil {
			break
		}
		if handler.onSuccess != nil {
			handler.onSuccess()
		}
	}
	return results.Close()
}
