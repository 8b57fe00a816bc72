package telemetry

import (
	"cmp"
	"context"
	"log/slog"
	"net/url"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"
	"uuid"

	"go.opentelemetry.io/contrib/propagators/autoprop"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/propagation"
	"go.opentelemetry.io/otel/sdk/resource"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
)

// environment reads the OTEL_* variables that the SDK does not.
// The exporters read the rest themselves: headers, certificates, compression and timeouts.
type environment struct {
	log *slog.Logger
}

// getLowerEnv returns the value of an environment variable, trimmed and in lower case.
func getLowerEnv(name string) string { return strings.ToLower(strings.TrimSpace(os.Getenv(name))) }

// logInvalid omits the variable's value, because an endpoint can contain a password.
func (e environment) logInvalid(name, expected, effect string) {
	e.log.Error("an OpenTelemetry variable is invalid", "variable", name, "expected", expected, "effect", effect)
}

// destination describes how one signal is exported.
type destination struct {
	grpc bool
	// local is set if no endpoint is configured: the specification's default is plaintext to localhost.
	local bool
}

// destination reports whether and how signal, TRACES or METRICS, is exported. Export is off by default, unlike in the SDK.
func (e environment) destination(signal string) (to destination, export bool) {
	if getLowerEnv("OTEL_SDK_DISABLED") == "true" {
		return to, false
	}
	effect := strings.ToLower(signal) + " are not exported"
	endpointName := otlpVariable(signal, "ENDPOINT")
	endpoint := strings.TrimSpace(os.Getenv(endpointName))
	if !e.isOTLPEnabled(signal, endpoint != "") {
		return to, false
	}
	to.local = endpoint == ""
	// The exporter would ignore an invalid endpoint and send to localhost.
	if !to.local && !isHTTPURL(endpoint) {
		e.logInvalid(endpointName, "a URL that starts with http:// or https://", effect)
		return to, false
	}
	switch name := otlpVariable(signal, "PROTOCOL"); getLowerEnv(name) {
	case "grpc":
		to.grpc = true
	case "", "http/protobuf":
	default:
		e.logInvalid(name, "http/protobuf or grpc", effect)
		return to, false
	}
	return to, true
}

func (e environment) isOTLPEnabled(signal string, byDefault bool) (enabled bool) {
	name := "OTEL_" + signal + "_EXPORTER"
	if getLowerEnv(name) == "" {
		return byDefault
	}
	for exporter := range strings.SplitSeq(getLowerEnv(name), ",") {
		switch strings.TrimSpace(exporter) {
		case "otlp":
			enabled = true
		case "none":
		default:
			e.logInvalid(name, "otlp or none", "other exporters are ignored; the admin setting serves Prometheus")
		}
	}
	return enabled
}

// otlpVariable returns the name of the signal-specific variable for setting if it is set, otherwise of the general one.
func otlpVariable(signal, setting string) string {
	if own := "OTEL_EXPORTER_OTLP_" + signal + "_" + setting; getLowerEnv(own) != "" {
		return own
	}
	return "OTEL_EXPORTER_OTLP_" + setting
}

func isHTTPURL(text string) bool {
	parsed, err := url.Parse(text)
	return err == nil && parsed.Host != "" && (parsed.Scheme == "http" || parsed.Scheme == "https")
}

// propagator returns the propagators in OTEL_PROPAGATORS, except baggage, which is forwarded unchanged.
func (e environment) propagator() propagation.TextMapPropagator {
	const variable = "OTEL_PROPAGATORS"
	names := strings.Fields(strings.ReplaceAll(cmp.Or(getLowerEnv(variable), "tracecontext"), ",", " "))
	propagator, err := autoprop.TextMapPropagator(slices.DeleteFunc(names, func(name string) bool { return name == "baggage" })...)
	if err != nil {
		e.logInvalid(variable, "tracecontext, baggage, b3, b3multi, jaeger, xray, ottrace or none", "other names are ignored; tracecontext is used if none remains")
	}
	if propagator == nil {
		return propagation.TraceContext{}
	}
	return propagator
}

func (e environment) sampler() sampler {
	rule, parentBased := strings.CutPrefix(cmp.Or(getLowerEnv("OTEL_TRACES_SAMPLER"), "parentbased_always_on"), "parentbased_")
	switch rule {
	case "always_on":
		return sampler{parentBased, sdktrace.AlwaysSample()}
	case "always_off":
		return sampler{parentBased, sdktrace.NeverSample()}
	case "traceidratio":
		return sampler{parentBased, sdktrace.TraceIDRatioBased(e.readRatio("OTEL_TRACES_SAMPLER_ARG"))}
	}
	e.logInvalid("OTEL_TRACES_SAMPLER", "always_on, always_off or traceidratio, with or without parentbased_", "parentbased_always_on is used")
	return sampler{true, sdktrace.AlwaysSample()}
}

func (e environment) readRatio(name string) float64 {
	ratio, err := strconv.ParseFloat(cmp.Or(getLowerEnv(name), "1"), 64)
	if err == nil && ratio >= 0 && ratio <= 1 {
		return ratio
	}
	e.logInvalid(name, "a number from 0 to 1", "1 is used")
	return 1
}

func (e environment) batchOptions() batchOptions {
	queue := e.readCount("OTEL_BSP_MAX_QUEUE_SIZE", 2048)
	return batchOptions{
		queue:   queue,
		size:    min(queue, e.readCount("OTEL_BSP_MAX_EXPORT_BATCH_SIZE", 512)),
		delay:   time.Duration(e.readCount("OTEL_BSP_SCHEDULE_DELAY", 5000)) * time.Millisecond,
		timeout: time.Duration(e.readCount("OTEL_BSP_EXPORT_TIMEOUT", 30000)) * time.Millisecond,
	}
}

func (e environment) readCount(name string, defaultValue int) int {
	if getLowerEnv(name) == "" {
		return defaultValue
	}
	count, err := strconv.Atoi(getLowerEnv(name))
	if err != nil || count < 1 || count > 1_000_000 {
		e.logInvalid(name, "an integer from 1 to 1000000", strconv.Itoa(defaultValue)+" is used")
		return defaultValue
	}
	return count
}

// resource describes this process. The instance id distinguishes the OTLP metrics of replicas.
func (e environment) resource() *resource.Resource {
	processResource, err := resource.New(context.Background(),
		resource.WithAttributes(attribute.String("service.name", "idemgate"), attribute.String("service.instance.id", uuid.New().String())),
		resource.WithHost(), resource.WithTelemetrySDK(), resource.WithFromEnv())
	if err != nil {
		e.logInvalid("OTEL_RESOURCE_ATTRIBUTES", "name=value pairs, separated by commas", "the other pairs are used")
	}
	return processResource
}
