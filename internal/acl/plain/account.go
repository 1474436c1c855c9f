package plain

import (
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/apogee-mq/apogee/internal/acl"
	"github.com/apogee-mq/apogee/internal/wire"
)

func (p *parser) account(node *yaml.Node) {
	values := p.mapping(node, "accessKey", "secretKey", "whiteRemoteAddress", "admin",
		"defaultTopicPerm", "defaultGroupPerm", "topicPerms", "groupPerms")
	account := &acl.Account{
		Name: p.text(values["accessKey"]), Secret: acl.Secret(p.text(values["secretKey"])),
		Unsigned: p.addresses(values["whiteRemoteAddress"]),
	}
	switch {
	case account.Name == "" || account.Secret == "":
		p.fail(node, "an account needs an accessKey and a secretKey")
	case p.listing.Accounts[account.Name] != nil:
		p.fail(node, "an earlier account has the same accessKey")
	}
	if p.text(values["admin"]) != "" && values["admin"].Decode(&account.Admin) != nil {
		p.fail(values["admin"], "admin must be true or false, without quotes")
	}
	for _, of := range []struct {
		kind           acl.Kind
		fallback, list string
	}{{acl.Topic, "defaultTopicPerm", "topicPerms"}, {acl.Group, "defaultGroupPerm", "groupPerms"}} {
		if word := p.text(values[of.fallback]); word != "" {
			account.Rules.Add(p.rules(values[of.fallback], acl.Pattern{Kind: of.kind, Prefix: true}, word)...)
		}
		for _, item := range p.list(values[of.list]) {
			account.Rules.Add(p.listed(item, of.kind)...)
			account.Bound = true
		}
	}
	p.listing.Accounts[account.Name] = account
}

// listed reads NAME=PERMISSION.
func (p *parser) listed(node *yaml.Node, kind acl.Kind) []acl.Rule {
	name, word, found := strings.Cut(p.text(node), "=")
	if name = strings.TrimSpace(name); !found || name == "" {
		p.fail(node, "expected a name and a permission, such as orders=PUB|SUB")
	}
	if group, isRetry := strings.CutPrefix(name, wire.RetryPrefix); isRetry {
		kind, name = acl.Group, group
	}
	return p.rules(node, acl.Pattern{Kind: kind, Name: name}, word)
}

// rules grant what a permission names, and deny the other of PUB and SUB.
func (p *parser) rules(node *yaml.Node, pattern acl.Pattern, permission string) []acl.Rule {
	var granted acl.Action
	switch strings.ToUpper(strings.Join(strings.Fields(permission), "")) {
	case "DENY":
	case "PUB":
		granted = acl.Pub
	case "SUB":
		granted = acl.Sub
	case "PUB|SUB", "SUB|PUB":
		granted = acl.Pub | acl.Sub
	default:
		p.fail(node, "a permission is DENY, PUB, SUB or PUB|SUB")
	}
	return []acl.Rule{{Pattern: pattern, Actions: granted}, {Pattern: pattern, Actions: (acl.Pub | acl.Sub) &^ granted, Deny: true}}
}
