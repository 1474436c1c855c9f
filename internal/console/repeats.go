package console

import (
	"crypto/sha256"
	"fmt"
	"net/http"
	"sync"
	"time"
)

// repeatWindow outlasts a double click.
const repeatWindow = 5 * time.Second

// repeats answers a form that is submitted twice with the result of the first time. The
// field "once" differs on each page drawn, so a change can still be repeated on purpose.
type repeats struct{ results sync.Map }

func (all *repeats) once(r *http.Request, user string, change func() (view, error)) (view, error) {
	if !r.PostForm.Has("once") {
		return change()
	}
	key := sha256.Sum256(fmt.Appendln(nil, user, r.URL.Path, r.PostForm.Encode()))
	result, repeated := all.results.LoadOrStore(key, sync.OnceValues(change))
	if !repeated {
		defer time.AfterFunc(repeatWindow, func() { all.results.Delete(key) })
	}
	return result.(func() (view, error))()
}
