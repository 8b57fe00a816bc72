//go:build bench

package main

import (
	"net"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/gofiber/fiber/v3"

	"github.com/idemgate/idemgate/e2e/bench/load"
)

// servePayments responds to every POST with a receipt, and to GET /count with the number of POSTs. X-Receipt-Bytes and
// X-Delay-Ms set the receipt's size and the latency.
func servePayments(listener net.Listener, middleware fiber.Handler) error {
	var executionCount atomic.Int64
	var receipts sync.Map
	defaultReceipt := load.NewReceipt(load.ReceiptBytes)
	app := fiber.New()
	app.Get("/count", func(c fiber.Ctx) error { return c.SendString(strconv.FormatInt(executionCount.Load(), 10)) })
	if middleware != nil {
		app.Use(middleware)
	}
	app.Post("/*", func(c fiber.Ctx) error {
		executionCount.Add(1)
		receipt := defaultReceipt
		if text := c.Get("X-Receipt-Bytes"); text != "" {
			size, _ := strconv.Atoi(text)
			cached, ok := receipts.Load(size)
			if !ok {
				cached, _ = receipts.LoadOrStore(size, load.NewReceipt(size))
			}
			receipt = cached.(load.Receipt)
		}
		if delay := c.Get("X-Delay-Ms"); delay != "" {
			milliseconds, _ := strconv.Atoi(delay)
			time.Sleep(time.Duration(milliseconds) * time.Millisecond)
		}
		response := c.Response()
		response.SetStatusCode(fiber.StatusCreated)
		response.Header.SetContentType(fiber.MIMEApplicationJSON)
		response.SwapBody(receipt.Append(response.SwapBody(nil)[:0], c.Request().Header.Peek("Idempotency-Key")))
		return nil
	})
	return app.Listener(listener, fiber.ListenConfig{DisableStartupMessage: true})
}
