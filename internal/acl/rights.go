package acl

import (
	"net/netip"
	"slices"

	"github.com/apogee-mq/apogee/internal/wire"
)

// clientField is a screen's note of the client's address, which stays with a request
// that is forwarded. The rules must hold for every note, so a client gains nothing by
// forging one, nor from the address of a slave that has no secret to vouch with.
const clientField = "apogeeClient"

// Rights finishes the check of a request that names a message by its log position
// alone: its topic is known only once it has been read. The zero value allows all.
type Rights struct {
	guard   *Guard
	code    wire.Code
	account *Account
	from    []netip.Addr // those that are not trusted
}

// Rights returns those of the client behind a request that has passed a screen, on
// this broker or on the one that forwarded it. They do not keep req.
func (g *Guard) Rights(req *wire.Command, users Users) Rights {
	if !g.Authorize || slices.Contains(g.SkipRules, req.Code) {
		return Rights{}
	}
	var from []netip.Addr
	for key, value := range req.Fields.All() {
		if string(key) == clientField {
			addr, _ := netip.ParseAddr(string(value)) // an invalid address is in no set
			from = append(from, addr)
		}
	}
	if len(from) == 0 { // a slave without rules has forwarded it
		from = []netip.Addr{{}}
	}
	listing := g.Listing()
	from = slices.DeleteFunc(from, listing.Trusted.Contain)
	name, _ := req.Fields.Lookup(accessKeyField)
	account := g.find(listing, users, name)
	if account == nil { // it has just been deleted
		account = &Account{Name: "the client"}
	}
	return Rights{g, req.Code, account, from}
}

// Check returns the refusal, unless the client may do one of the actions to the topic.
func (r Rights) Check(topic []byte, wanted Action) error {
	for _, from := range r.from {
		c := caller{account: r.account, from: from}
		if err := c.topic(topic, wanted); err != nil {
			return r.guard.deny(r.code, from, err)
		}
	}
	return nil
}
