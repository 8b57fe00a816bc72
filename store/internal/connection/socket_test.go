package connection

import (
	"context"
	"net"
	"testing"
	"testing/synctest"
	"time"
)

func TestDialSucceedsWithinRetryIntervalAfterBlackHole(t *testing.T) {
	for outage := time.Duration(0); outage < DialTimeout-retryInterval; outage += 330 * time.Millisecond {
		synctest.Test(t, func(t *testing.T) {
			recovery := time.Now().Add(outage)
			ctx, cancel := context.WithTimeout(t.Context(), DialTimeout)
			defer cancel()
			_, err := dialWithRetries(ctx, func(ctx context.Context) (net.Conn, error) {
				if time.Now().Before(recovery) {
					<-ctx.Done()
					return nil, ctx.Err()
				}
				conn, _ := net.Pipe()
				return conn, nil
			})
			if delay := time.Since(recovery); err != nil || delay > retryInterval {
				t.Errorf("outage of %v: returned %v after a further %v, expected a connection within %v", outage, err, delay, retryInterval)
			}
		})
	}
}

func TestSlowDialIsNotInterruptedByRetries(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), DialTimeout)
		defer cancel()
		_, err := dialWithRetries(ctx, func(ctx context.Context) (net.Conn, error) {
			if !Sleep(ctx, 3*retryTimeout, nil) {
				return nil, ctx.Err()
			}
			conn, _ := net.Pipe()
			return conn, nil
		})
		if err != nil {
			t.Error(err)
		}
	})
}
