package acl

import (
	"net/netip"
	"slices"

	"github.com/apogee-mq/apogee/internal/wire"
)

// clientField is a screen's note of the client's address, which stays with a request
// that is forwarded. The last one counts, so a client cannot forge it.
const clientField = "apogeeClient"

// Rights finishes the check of a request that names a message by its log position
// alone: its topic is known only once it has been read. The zero value allows all.
type Rights struct {
	guard  *Guard
	code   wire.Code
	caller caller
}

// Rights returns those of the client behind a request that has passed a screen, on
// this broker or on the one that forwarded it. They do not keep req.
func (g *Guard) Rights(req *wire.Command, users Users) Rights {
	if !g.Authorize || slices.Contains(g.SkipRules, req.Code) {
		return Rights{}
	}
	var note []byte
	for key, value := range req.Fields.All() {
		if string(key) == clientField {
			note = value
		}
	}
	from, _ := netip.ParseAddr(string(note)) // an invalid address is in no set
	listing := g.Listing()
	if listing.Trusted.Contain(from) {
		return Rights{}
	}
	name, _ := req.Fields.Lookup(accessKeyField)
	account := g.find(listing, users, name)
	if account == nil { // it has just been deleted
		account = &Account{Name: "the client"}
	}
	return Rights{g, req.Code, caller{account: account, from: from}}
}

// Check returns the refusal, unless the client may do one of the actions to the topic.
func (r Rights) Check(topic []byte, wanted Action) error {
	if r.guard == nil {
		return nil
	}
	if err := r.caller.topic(topic, wanted); err != nil {
		return r.guard.deny(r.code, r.caller.from, err)
	}
	return nil
}
