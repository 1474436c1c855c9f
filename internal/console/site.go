package console

import (
	"context"
	"fmt"
	"log/slog"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/apogee-mq/apogee/admin"
	"github.com/apogee-mq/apogee/client"
	"github.com/apogee-mq/apogee/internal/console/login"
)

const (
	maxAsking     = 8 // requests that wait for the cluster; each may hold many messages
	askTimeout    = 30 * time.Second
	changeTimeout = 2 * time.Minute
)

// site does what all pages need: the login, the limits, and the frame around them.
type site struct {
	sampler  *sampler
	gate     *login.Gate // nil if there is no login
	logger   *slog.Logger
	lifetime context.Context
	asking   chan struct{}
	repeats  repeats
}

// A handler may return a view with an error, which is then shown above it.
type handler func(ctx context.Context, form url.Values) (view, error)

func (s *site) routes(cluster *admin.Client, connection client.Config, drains *drains) http.Handler {
	mux := http.NewServeMux()
	topics, groups := topicPages{s.sampler, cluster}, groupPages{s.sampler, cluster}
	brokers, messages := brokerPages{s.sampler, cluster, drains}, messagePages{s.sampler, cluster, connection}
	for pattern, h := range map[string]handler{
		"GET /{$}":     s.sampler.overviewPage,
		"GET /doctor":  s.sampler.doctorPage,
		"GET /topics":  topics.list,
		"GET /topic":   topics.one,
		"GET /groups":  groups.list,
		"GET /group":   groups.one,
		"GET /broker":  brokers.one,
		"GET /send":    messages.sendForm,
		"GET /letters": s.asks(groups.letters),
		"GET /reset":   s.asks(groups.planReset),

		"GET /messages":     s.asks(messages.search),
		"GET /message":      s.asks(messages.one),
		"GET /message/body": s.asks(messages.body),

		"POST /send":       s.asks(messages.send),
		"POST /letters":    s.asks(groups.redrive),
		"POST /reset":      s.asks(groups.reset),
		"POST /drain":      brokers.drain,
		"POST /drain/stop": brokers.stopDrain,
		"POST /undrain":    brokers.undrain,
		"POST /handover":   brokers.handover,

		"GET /": func(context.Context, url.Values) (view, error) {
			return view{}, refusal{http.StatusNotFound, phrase("There is no such page.")}
		},
	} {
		mux.Handle(pattern, s.serve(h))
	}
	mux.Handle("GET /static/{file}", http.FileServerFS(files))
	if s.gate != nil {
		mux.HandleFunc("GET /login", s.loginForm)
		mux.HandleFunc("POST /login", s.logIn)
		mux.HandleFunc("POST /logout", s.logOut)
	}
	return mux
}

func (s *site) serve(h handler) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		user, admitted := s.admit(w, r)
		if !admitted {
			return
		}
		var v view
		err := parseForm(w, r)
		switch {
		case err != nil:
		case r.Method == http.MethodPost:
			v, err = s.repeats.once(r, user, func() (view, error) { return s.change(h, r, user) })
		default:
			ctx, cancel := context.WithTimeout(r.Context(), askTimeout)
			defer cancel()
			v, err = h(ctx, r.Form)
		}
		s.respond(w, r, frame{view: v, User: user, Seen: s.sampler.latest()}, err)
	}
}

// change goes on if the browser leaves, since half a change is worse than either end.
func (s *site) change(h handler, r *http.Request, user string) (view, error) {
	ctx, cancel := context.WithTimeout(s.lifetime, changeTimeout)
	defer cancel()
	v, err := h(ctx, r.PostForm)
	s.sampler.hurry()
	record := []any{"action", r.URL.Path, "user", user, "from", r.RemoteAddr}
	for _, name := range []string{"name", "group", "topic", "to", "time", "force", "count", "id"} { // and never a message's text
		if value := strings.Join(r.PostForm[name], " "); value != "" {
			record = append(record, name, fmt.Sprintf("%.3000s", value))
		}
	}
	if err != nil {
		record = append(record, "error", err)
	}
	s.logger.Info("console change", record...)
	return v, err
}

// asks bounds the requests that go to the cluster.
func (s *site) asks(h handler) handler {
	return func(ctx context.Context, form url.Values) (view, error) {
		select {
		case s.asking <- struct{}{}:
			defer func() { <-s.asking }()
			return h(ctx, form)
		default:
			return view{}, refusal{http.StatusServiceUnavailable, phrase("The console is busy with other requests. Try again in a moment.")}
		}
	}
}
