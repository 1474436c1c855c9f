package message

import (
	"maps"
	"slices"
	"testing"

	"pgregory.net/rapid"
)

func asMap(p Properties) map[string]string {
	all := map[string]string{}
	for key, value := range p.All() {
		all[string(key)] = string(value)
	}
	return all
}

func TestPropertiesAsClientsWriteThem(t *testing.T) {
	for text, want := range map[string]map[string]string{
		"":                             {},
		"a\x011\x02b\x012":             {"a": "1", "b": "2"},
		"a\x011\x02b\x01\x02":          {"a": "1", "b": ""},
		"junk\x02\x01x\x02\x02a\x011":  {"a": "1"},
		"a\x011\x02a\x012\x01more\x02": {"a": "2\x01more"},
	} {
		if got := asMap(Properties(text)); !maps.Equal(got, want) || string(Properties(text).Get("a")) != want["a"] {
			t.Errorf("%q: got %q", text, got)
		}
	}
}

func TestPropertiesBehaveLikeAMap(t *testing.T) {
	keys := rapid.StringMatching(`[ab键]{1,2}`)
	rapid.Check(t, func(t *rapid.T) {
		var p Properties
		want := map[string]string{}
		t.Repeat(map[string]func(*rapid.T){
			"add": func(t *rapid.T) {
				key, value := keys.Draw(t, "key"), rapid.StringMatching(`[^\x01\x02]*`).Draw(t, "value")
				p, want[key] = p.Add(key, []byte(value)), value
			},
			"remove": func(t *rapid.T) {
				key := keys.Draw(t, "key")
				p = p.Without(key)
				delete(want, key)
			},
			"": func(t *rapid.T) {
				if key := keys.Draw(t, "key"); !maps.Equal(asMap(p), want) || string(p.Get(key)) != want[key] {
					t.Fatalf("got %q; want %q", p, want)
				}
			},
		})
	})
}

func FuzzProperties(f *testing.F) {
	f.Add([]byte("TAGS\x01a\x02KEYS\x01b c\x02"))
	f.Fuzz(func(t *testing.T, data []byte) {
		want := asMap(data)
		want[PropTags] = "new"
		if got := Properties(slices.Clone(data)).Add(PropTags, []byte("new")); !maps.Equal(asMap(got), want) {
			t.Fatalf("Add gave %q", got)
		}
		delete(want, PropTags)
		if got := Properties(data).Without(PropTags); !maps.Equal(asMap(got), want) {
			t.Fatalf("Without gave %q", got)
		}
	})
}
