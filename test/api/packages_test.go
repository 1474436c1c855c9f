package api

import (
	"fmt"
	"go/importer"
	"go/token"
	"go/types"
	"io"
	"os"
	"os/exec"
	"strings"
	"testing"

	// With these, a change to any of them voids this test's cached result.
	_ "github.com/apogee-mq/apogee/admin"
	_ "github.com/apogee-mq/apogee/apogeetest"
	_ "github.com/apogee-mq/apogee/client"
)

func TestPackages(t *testing.T) {
	compiled := importer.ForCompiler(token.NewFileSet(), "gc", func(path string) (io.ReadCloser, error) {
		file, err := exec.Command("go", "list", "-export", "-f", "{{.Export}}", path).Output()
		if err != nil {
			return nil, err
		}
		return os.Open(strings.TrimSpace(string(file)))
	})
	for _, name := range []string{"admin", "apogeetest", "client"} {
		pkg, err := compiled.Import("github.com/apogee-mq/apogee/" + name)
		if err != nil {
			t.Fatal(err)
		}
		d := description{pkg: pkg}
		for _, name := range pkg.Scope().Names() {
			if token.IsExported(name) {
				d.object(pkg.Scope().Lookup(name))
			}
		}
		if len(d.leaks) > 0 {
			t.Errorf("%s exposes types that users cannot name: %s", name, d.leaks)
		}
		compare(t, name+".txt", d.lines)
	}
}

// description has a line for each thing that a package's users can refer to.
type description struct {
	pkg   *types.Package
	lines []string
	leaks []string
}

func (d *description) add(format string, args ...any) {
	d.lines = append(d.lines, strings.TrimSpace(fmt.Sprintf(format, args...)))
}

func (d *description) object(o types.Object) {
	switch o := o.(type) {
	case *types.Const:
		d.add("%s const %s = %s", o.Name(), d.spell(o.Type()), o.Val().ExactString())
	case *types.Var:
		d.add("%s var %s", o.Name(), d.spell(o.Type()))
	case *types.Func:
		d.add("%s %s", o.Name(), d.spell(o.Type()))
	case *types.TypeName:
		d.named(o.Name(), o.Type())
	}
}

// named looks through an alias, whose members are frozen like any others.
func (d *description) named(name string, t types.Type) {
	if s, ok := t.Underlying().(*types.Struct); ok {
		d.add("%s type struct", name)
		d.fields(name, s)
	} else {
		d.add("%s type %s", name, d.spell(t.Underlying()))
	}
	onValue := types.NewMethodSet(t)
	for method := range types.NewMethodSet(types.NewPointer(t)).Methods() {
		switch m := method.Obj(); {
		case !m.Exported():
		case onValue.Lookup(m.Pkg(), m.Name()) != nil:
			d.add("%s.%s method %s", name, m.Name(), d.spell(m.Type()))
		default:
			d.add("%s.%s pointer method %s", name, m.Name(), d.spell(m.Type()))
		}
	}
}

func (d *description) fields(owner string, s *types.Struct) {
	for i := range s.NumFields() {
		switch f := s.Field(i); {
		case !f.Exported():
		case f.Embedded():
			d.add("%s.%s embedded %s %s", owner, f.Name(), d.spell(f.Type()), s.Tag(i))
		default:
			d.add("%s.%s field %s %s", owner, f.Name(), d.spell(f.Type()), s.Tag(i))
		}
	}
}

// spell leaves out the names of parameters, which may change.
func (d *description) spell(t types.Type) string {
	switch t := t.(type) {
	case *types.Pointer:
		return "*" + d.spell(t.Elem())
	case *types.Slice:
		return "[]" + d.spell(t.Elem())
	case *types.Map:
		return "map[" + d.spell(t.Key()) + "]" + d.spell(t.Elem())
	case *types.Signature:
		text := "func(" + d.spellAll(t.Params(), t.Variadic()) + ")"
		if t.Results().Len() > 0 {
			text += " (" + d.spellAll(t.Results(), false) + ")"
		}
		return text
	case *types.Named:
		if o := t.Obj(); o.Pkg() != nil && !o.Exported() {
			d.leaks = append(d.leaks, t.String())
		}
	}
	return types.TypeString(t, func(from *types.Package) string {
		if strings.Contains(from.Path(), "/internal/") {
			d.leaks = append(d.leaks, t.String())
		}
		if from == d.pkg {
			return ""
		}
		return from.Name()
	})
}

func (d *description) spellAll(tuple *types.Tuple, variadic bool) string {
	var texts []string
	for v := range tuple.Variables() {
		texts = append(texts, d.spell(v.Type()))
	}
	if last := len(texts) - 1; variadic {
		texts[last] = "..." + strings.TrimPrefix(texts[last], "[]")
	}
	return strings.Join(texts, ", ")
}
