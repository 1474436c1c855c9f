package cli

import (
	"regexp"
	"strings"
	"testing"

	"github.com/spf13/cobra"
)

func TestEveryHelpPageHasExamplesThatParse(t *testing.T) {
	example, flag := regexp.MustCompile(`apogee [^|<>\n]*`), regexp.MustCompile(` --?([a-zA-Z][\w-]*)`)
	root := Command()
	var visit func(cmd *cobra.Command)
	visit = func(cmd *cobra.Command) {
		if !strings.Contains(cmd.Example, cmd.CommandPath()) {
			t.Errorf("'%s' has no example of itself", cmd.CommandPath())
		}
		for _, line := range example.FindAllString(cmd.Example, -1) {
			used, _, err := root.Find(strings.Fields(line)[1:])
			if err != nil {
				t.Errorf("%s: %v", line, err)
			}
			for _, match := range flag.FindAllStringSubmatch(line, -1) {
				if name := match[1]; used.Flag(name) == nil && (len(name) > 1 || used.Flags().ShorthandLookup(name) == nil) {
					t.Errorf("%s: there is no flag %s", line, name)
				}
			}
		}
		for _, child := range cmd.Commands() {
			visit(child)
		}
	}
	visit(root)
}
