package console

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"testing"
)

// clusterWords reach templates as values: the states of brokers and messages, and a drain's steps.
var clusterWords = []phrase{
	"leading", "following", "detached", "recovering", "running", "consumed", "waiting", "filtered", "retrying", "dead", "untracked",
	"closed the write routes", "waiting for producers to move", "refusing sends", "waiting for consumers", "closed reads",
}

func TestEveryPhraseIsTranslatedAndEveryTranslationUsed(t *testing.T) {
	marked, verbs := regexp.MustCompile(`(?:[{(]t |phrase\(|invalid\()"([^"]+)"`), regexp.MustCompile(`%.`)
	used := slices.Clone(clusterWords)
	for _, file := range slices.Concat(must(filepath.Glob("*.go")), must(filepath.Glob("templates/*"))) {
		for _, match := range marked.FindAllSubmatch(must(os.ReadFile(file)), -1) {
			used = append(used, phrase(match[1]))
		}
	}
	for kind := range findingTitles {
		used = append(used, adviceOn(kind))
	}
	translations := chinese().translations
	for _, text := range used {
		if got := translations[text]; got == "" || !slices.Equal(verbs.FindAllString(got, -1), verbs.FindAllString(string(text), -1)) {
			t.Errorf("%q is translated as %q", text, got)
		}
	}
	for text := range translations {
		if !slices.Contains(used, text) {
			t.Errorf("nothing says %q", text)
		}
	}
}
