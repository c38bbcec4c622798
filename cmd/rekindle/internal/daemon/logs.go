package daemon

import (
	"fmt"
	"io"
	"log/slog"

	"github.com/spf13/pflag"
)

// logging receives the flags that shape a daemon's log.
type logging struct{ format, level string }

func (l *logging) flags(f *pflag.FlagSet) {
	f.StringVar(&l.format, "log-format", "text", "`form` of log lines: text or json")
	f.StringVar(&l.level, "log-level", "info", "least `level` to log: info, warn or error")
}

func (l *logging) open(w io.Writer) (*slog.Logger, error) {
	var level slog.Level
	if level.UnmarshalText([]byte(l.level)) != nil {
		return nil, fmt.Errorf("--log-level: %q is not info, warn or error", l.level)
	}
	switch options := (&slog.HandlerOptions{Level: level}); l.format {
	case "text":
		return slog.New(slog.NewTextHandler(w, options)), nil
	case "json":
		return slog.New(slog.NewJSONHandler(w, options)), nil
	}
	return nil, fmt.Errorf("--log-format: %q is not text or json", l.format)
}
