package console

import (
	"cmp"
	"encoding/json"
	"fmt"
	"html/template"
	"io/fs"
	"maps"
	"net/http"
	"path"
	"strings"
	"sync"

	"golang.org/x/text/language"

	"github.com/apogee-mq/apogee/admin"
)

// A phrase is English text that zh.json translates, as it does what templates pass to t.
type phrase string

const languageCookie = "apogee_language"

// speech is one language, with the pages that speak it.
type speech struct {
	tag, other   string
	translations map[phrase]string
	pages        map[string]*template.Template
}

// Pages are parsed at the first request, so that other commands do not pay for them.
var (
	english = sync.OnceValue(func() *speech { return newSpeech("en", "zh", nil) })
	chinese = sync.OnceValue(func() *speech {
		var translations map[phrase]string
		if err := json.Unmarshal(must(files.ReadFile("zh.json")), &translations); err != nil {
			panic(err)
		}
		return newSpeech("zh-Hans", "en", translations)
	})
)

// must is for the embedded files, which every test reads.
func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func newSpeech(tag, other string, translations map[phrase]string) *speech {
	s := &speech{tag: tag, other: other, translations: translations, pages: map[string]*template.Template{}}
	translate := func(text any, args ...any) string {
		said := s.say(phrase(fmt.Sprint(text)))
		if len(args) > 0 {
			return fmt.Sprintf(said, args...)
		}
		return said
	}
	advice := func(kind admin.FindingKind) string { return translations[adviceOn(kind)] }
	layout := must(template.New("layout.html").Funcs(formats).Funcs(template.FuncMap{"t": translate, "advice": advice}).
		ParseFS(files, "templates/layout.html", "templates/parts.html"))
	for _, file := range must(fs.Glob(files, "templates/page_*.html")) {
		name := strings.TrimSuffix(strings.TrimPrefix(path.Base(file), "page_"), ".html")
		s.pages[name] = must(must(layout.Clone()).ParseFS(files, file))
	}
	return s
}

func (s *speech) say(text phrase) string { return cmp.Or(s.translations[text], string(text)) }

// chooseLanguage goes by the parameter "lang", which it remembers, or else by the browser.
func chooseLanguage(w http.ResponseWriter, r *http.Request) *speech {
	chosen := r.URL.Query().Get("lang")
	if chosen == "en" || chosen == "zh" {
		const year = 365 * 24 * 60 * 60
		http.SetCookie(w, &http.Cookie{Name: languageCookie, Value: chosen, Path: "/", MaxAge: year, HttpOnly: true, SameSite: http.SameSiteLaxMode})
	} else if cookie, err := r.Cookie(languageCookie); err == nil {
		chosen = cookie.Value
	} else {
		chosen = fmt.Sprintf("%.200s", r.Header.Get("Accept-Language"))
	}
	wanted, _, _ := language.ParseAcceptLanguage(chosen) // what is malformed asks for nothing
	for _, tag := range wanted {
		switch base, _ := tag.Base(); base.String() {
		case "zh":
			return chinese()
		case "en":
			return english()
		}
	}
	return english()
}

func (s *speech) switchLink(r *http.Request) string {
	if r.Method == http.MethodPost || r.Form == nil {
		return link("/", "lang", s.other)
	}
	query := maps.Clone(r.Form)
	query.Set("lang", s.other)
	return "?" + query.Encode()
}
