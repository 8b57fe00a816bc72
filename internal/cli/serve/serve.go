// Package serve is the command that runs the filter as an Envoy external processor.
package serve

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/spf13/cobra"
	"google.golang.org/grpc"

	"github.com/idemgate/idemgate/filter/extproc"
	"github.com/idemgate/idemgate/internal/app"
	"github.com/idemgate/idemgate/internal/settings"
	"github.com/idemgate/idemgate/internal/version"
)

// saveGracePeriod is the extra time for pending saves after the drain timeout.
const saveGracePeriod = 2 * time.Second

type options struct {
	config, listen              string
	tls                         tlsFiles
	shutdownDelay, drainTimeout time.Duration
	logLevel, logFormat         string
}

// Command returns "idemgate serve".
func Command() *cobra.Command {
	var o options
	cmd := &cobra.Command{
		Use:   "serve --config FILE [--listen ADDRESS]",
		Short: "Run the filter as an external processor for Envoy",
		Long: `Run the filter as an ext_proc server for Envoy 1.37 or later, with gRPC health checks on the same address.

On SIGTERM or an interrupt it stops accepting, then finishes and stores the attempts in flight.
A second signal terminates it immediately.`,
		Example: `  idemgate serve --config examples/extproc/idemgate.yaml
  idemgate serve --config idemgate.yaml --listen unix:///run/idemgate/ext_proc.sock`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			ctx, stop := signal.NotifyContext(cmd.Context(), syscall.SIGTERM, os.Interrupt)
			defer stop()
			context.AfterFunc(ctx, stop)
			return o.run(ctx, cmd.ErrOrStderr())
		},
	}
	flags := cmd.Flags()
	flags.StringVar(&o.config, "config", "", "the settings `FILE`")
	flags.StringVar(&o.listen, "listen", "127.0.0.1:10003", "the `ADDRESS` for Envoy: host:port or unix:///path")
	flags.StringVar(&o.tls.cert, "tls-cert", "", "serve TLS with the certificate chain in this PEM `FILE`")
	flags.StringVar(&o.tls.key, "tls-key", "", "the PEM `FILE` with the certificate's key")
	flags.StringVar(&o.tls.clientCA, "tls-client-ca", "", "accept only clients signed by an authority in this PEM `FILE`")
	flags.DurationVar(&o.shutdownDelay, "shutdown-delay", 0, "how long to keep accepting after a signal, while health checks fail")
	flags.DurationVar(&o.drainTimeout, "drain-timeout", 90*time.Second, "how long attempts in flight get to finish; keep it above the longest route timeout")
	flags.StringVar(&o.logLevel, "log-level", "info", "the minimum `LEVEL` that is logged: debug, info, warn or error")
	flags.StringVar(&o.logFormat, "log-format", "text", "the log's `FORMAT`: text or json")
	cobra.CheckErr(cmd.MarkFlagRequired("config"))
	return cmd
}

// run serves until ctx is canceled, and then drains.
func (o *options) run(ctx context.Context, logOutput io.Writer) error {
	log, err := o.newLogger(logOutput)
	if err != nil {
		return err
	}
	if o.shutdownDelay < 0 || o.drainTimeout <= 0 {
		return errors.New("--drain-timeout must be positive, and --shutdown-delay must not be negative")
	}
	transport, err := o.tls.credentials(log)
	if err != nil {
		return err
	}
	config, err := settings.Load(o.config)
	if err != nil {
		return err
	}
	instance, err := app.Start(config, log)
	if err != nil {
		return err
	}
	defer instance.Close()
	listener, err := listen(o.listen)
	if err != nil {
		return err
	}
	if isNonLoopback(listener) && o.tls.clientCA == "" {
		log.Warn("any client that connects to this address is trusted as Envoy; restrict it with --tls-client-ca, a mesh or a network policy")
	}

	server := extproc.New(instance.Gate, log).Server(grpc.Creds(transport))
	health := registerHealth(server)
	failed := make(chan error, 1)
	go func() { failed <- server.Serve(listener) }()
	log.Info("listening", "address", listener.Addr().String(), "tls", o.tls.cert != "", "version", version.Number)

	select {
	case err = <-failed:
	case <-ctx.Done():
	}
	log.Info("draining", "delay", o.shutdownDelay, "timeout", o.drainTimeout)
	health.Shutdown()
	time.Sleep(o.shutdownDelay)
	health.cancelWatches()
	return errors.Join(err, o.drain(server, instance))
}

// drain waits for the streams, and then for the attempts and saves whose clients have disconnected.
func (o *options) drain(server *grpc.Server, instance *app.Instance) error {
	ctx, cancel := context.WithTimeout(context.Background(), o.drainTimeout+saveGracePeriod)
	defer cancel()
	stopTimer := time.AfterFunc(o.drainTimeout, server.Stop)
	server.GracefulStop()
	stoppedInTime := stopTimer.Stop()
	if err := instance.Drain(ctx); err != nil || !stoppedInTime {
		return fmt.Errorf("requests were still in flight after --drain-timeout %s; their keys may be left unknown", o.drainTimeout)
	}
	return nil
}

func (o *options) newLogger(to io.Writer) (*slog.Logger, error) {
	var level slog.Level
	if level.UnmarshalText([]byte(o.logLevel)) != nil {
		return nil, fmt.Errorf("--log-level %q is not debug, info, warn or error", o.logLevel)
	}
	switch handler := (&slog.HandlerOptions{Level: level}); o.logFormat {
	case "text":
		return slog.New(slog.NewTextHandler(to, handler)), nil
	case "json":
		return slog.New(slog.NewJSONHandler(to, handler)), nil
	}
	return nil, fmt.Errorf("--log-format %q is neither text nor json", o.logFormat)
}
