//go:build bench

package main

import (
	"context"
	"time"

	"github.com/gofiber/fiber/v3"
	"github.com/gofiber/fiber/v3/middleware/idempotency"
	"github.com/valkey-io/valkey-go"
)

func newFiberMiddleware(url string) (fiber.Handler, error) {
	options, err := valkey.ParseURL(url)
	if err != nil {
		return nil, err
	}
	// One connection gives the largest automatic pipelines.
	options.DisableCache, options.PipelineMultiplex = true, -1
	client, err := valkey.NewClient(options)
	if err != nil {
		return nil, err
	}
	return idempotency.New(idempotency.Config{
		Storage:   pipelinedStorage{client: client},
		KeyHeader: "Idempotency-Key",
		KeyScope:  func(c fiber.Ctx) string { return c.Get("X-Account-Id") },
		Lifetime:  24 * time.Hour,
	}), nil
}

// pipelinedStorage has the two methods of fiber.Storage that the middleware calls. valkey-go pipelines
// concurrent commands, which makes the middleware faster than it is on go-redis.
type pipelinedStorage struct {
	fiber.Storage
	client valkey.Client
}

func (s pipelinedStorage) GetWithContext(ctx context.Context, key string) ([]byte, error) {
	value, err := s.client.Do(ctx, s.client.B().Get().Key(key).Build()).AsBytes()
	if valkey.IsValkeyNil(err) {
		return nil, nil
	}
	return value, err
}

func (s pipelinedStorage) SetWithContext(ctx context.Context, key string, value []byte, lifetime time.Duration) error {
	return s.client.Do(ctx, s.client.B().Set().Key(key).Value(valkey.BinaryString(value)).Ex(lifetime).Build()).Error()
}
