package debuglog

import (
	"context"
	"log/slog"
)

// Logger returns the logger for code that knows only slog. Its warnings always reach the program's
// logger, and the debug log from WARN up; its lesser lines are those of TRACE.
func (l Log) Logger() *slog.Logger {
	switch {
	case l.to == nil:
		return slog.Default()
	case l.to.debug == nil:
		return l.to.user
	}
	return slog.New(&tee{log: l, debug: l.to.debug, warnings: l.to.warnings})
}

type tee struct {
	log             Log
	debug, warnings slog.Handler
}

// logs reports whether a line goes to the debug log.
func (t *tee) logs(severity slog.Level) bool {
	if severity < slog.LevelWarn {
		return t.log.On(tracing)
	}
	return t.log.On(failures)
}

// other returns the handler that gets a line apart from the debug log, or nil.
func (t *tee) other(ctx context.Context, severity slog.Level) slog.Handler {
	h := t.warnings
	if h == nil && !t.logs(severity) && (severity >= slog.LevelWarn || t.log.to.user != stock) {
		h = t.debug
	}
	if h == nil || !h.Enabled(ctx, severity) {
		return nil
	}
	return h
}

func (t *tee) Enabled(ctx context.Context, severity slog.Level) bool {
	return t.logs(severity) || t.other(ctx, severity) != nil
}

func (t *tee) Handle(ctx context.Context, r slog.Record) error {
	if t.logs(r.Level) {
		var attrs []slog.Attr
		hasRank := false
		for a := range r.Attrs {
			attrs, hasRank = append(attrs, a), hasRank || a.Key == "rank"
		}
		line := t.log.record(r.Time, r.Level, r.Message, !hasRank)
		line.AddAttrs(attrs...)
		_ = t.debug.Handle(ctx, line) // see route.emit
	}
	if h := t.other(ctx, r.Level); h != nil {
		return h.Handle(ctx, r)
	}
	return nil
}

func (t *tee) WithAttrs(attrs []slog.Attr) slog.Handler {
	return t.derive(func(h slog.Handler) slog.Handler { return h.WithAttrs(attrs) })
}

func (t *tee) WithGroup(name string) slog.Handler {
	return t.derive(func(h slog.Handler) slog.Handler { return h.WithGroup(name) })
}

func (t *tee) derive(change func(slog.Handler) slog.Handler) slog.Handler {
	derived := &tee{log: t.log, debug: change(t.debug)}
	if t.warnings != nil {
		derived.warnings = change(t.warnings)
	}
	return derived
}
