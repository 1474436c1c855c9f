package consensus

import (
	"io"
	"log"

	"go.etcd.io/raft/v3"
)

// quietLogger drops the library's narration, which names voters by random ids. A
// broken invariant still panics with its message.
var quietLogger = &raft.DefaultLogger{Logger: log.New(io.Discard, "", 0)}
