package module

// #include "abi.h"
import "C"

import (
	"bytes"
	"context"
	"log/slog"
)

// log writes to Envoy's own log, under the logger named dynamic_modules.
var log = slog.New(slog.NewMultiHandler(
	newLevelHandler(slog.LevelDebug, C.LEVEL_DEBUG), newLevelHandler(slog.LevelInfo, C.LEVEL_INFO),
	newLevelHandler(slog.LevelWarn, C.LEVEL_WARN), newLevelHandler(slog.LevelError, C.LEVEL_ERROR),
))

// levelHandler takes the records of one level.
type levelHandler struct {
	slog.Handler
	level slog.Level
	envoy envoyLevel
}

func newLevelHandler(level slog.Level, envoy envoyLevel) levelHandler {
	return levelHandler{slog.NewTextHandler(envoy, &slog.HandlerOptions{ReplaceAttr: removeTimeAndLevel}), level, envoy}
}

func removeTimeAndLevel(groups []string, attr slog.Attr) slog.Attr {
	if len(groups) == 0 && (attr.Key == slog.TimeKey || attr.Key == slog.LevelKey) {
		return slog.Attr{}
	}
	return attr
}

func (h levelHandler) Enabled(_ context.Context, level slog.Level) bool {
	return level == h.level && bool(C.envoy_dynamic_module_callback_log_enabled(C.int(h.envoy)))
}

func (h levelHandler) WithAttrs(attrs []slog.Attr) slog.Handler {
	h.Handler = h.Handler.WithAttrs(attrs)
	return h
}

func (h levelHandler) WithGroup(name string) slog.Handler {
	h.Handler = h.Handler.WithGroup(name)
	return h
}

type envoyLevel C.int

func (l envoyLevel) Write(line []byte) (int, error) {
	C.envoy_dynamic_module_callback_log(C.int(l), toText("idemgate: "+string(bytes.TrimSpace(line))))
	return len(line), nil
}
