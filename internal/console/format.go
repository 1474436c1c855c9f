package console

import (
	"cmp"
	"html/template"
	"strings"
	"time"

	"golang.org/x/text/language"
	"golang.org/x/text/message"

	"github.com/apogee-mq/apogee/admin"
	"github.com/apogee-mq/apogee/internal/bytesize"
)

const unknown = "–"

// digits groups by thousands, as both languages do.
var digits = message.NewPrinter(language.English)

// formats are the functions that templates call.
var formats = template.FuncMap{
	"count":   func(n any) string { return digits.Sprintf("%d", n) },
	"figure":  figure,
	"size":    bytesize.Format,
	"percent": func(share float64) string { return digits.Sprintf("%.0f%%", 100*share) },
	"clock":   func(t time.Time) string { return localTime(t, time.TimeOnly) },
	"moment":  func(t time.Time) string { return localTime(t, time.DateTime) },
	"join":    strings.Join,
	"access":  access,
	"closure": closure,
	"finding": describeFinding,
	"sub":     func(a, b int64) int64 { return a - b },
}

// figure keeps a decimal only for a small rate, and never rounds one down to nothing.
func figure(value float64) string {
	if value > 0 && value < 10 {
		return strings.TrimSuffix(digits.Sprintf("%.1f", max(value, 0.1)), ".0")
	}
	return digits.Sprintf("%.0f", value)
}

func localTime(t time.Time, layout string) string {
	if t.IsZero() {
		return unknown
	}
	return t.Local().Format(layout)
}

// The bits of a permission.
const read, write = 4, 2

func access(permission int) phrase {
	return cmp.Or(map[int]phrase{
		read | write: phrase("read and write"), read: phrase("read only"), write: phrase("write only"),
	}[permission&(read|write)], phrase("closed"))
}

// closure says how far a broker is closed, if at all.
func closure(b admin.BrokerStatus) phrase {
	switch {
	case b.ID != masterID || b.Permission == nil:
		return ""
	case b.Draining && *b.Permission&read != 0:
		return phrase("draining")
	case *b.Permission&(read|write) != read|write:
		return access(*b.Permission)
	}
	return ""
}
