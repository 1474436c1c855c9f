package node

import (
	"github.com/apogee-mq/apogee/internal/config"
)

// A server that is protected in part says exactly what stays open. One with no protection
// at all misleads nobody, and stays silent.

func (p *platform) warnOfBroker(s *security, replicationAddress string) {
	switch g := s.guard; {
	case g.Authenticate && !g.ServersProven:
		if replicationAddress != "" {
			p.logger.Warn("without clusterSecretFile, anyone who reaches the replication port can copy the log, "+
				"with every message and every user's password, or pose as a slave", "address", replicationAddress)
		}
		p.logger.Warn("without clusterSecretFile, anyone who reaches a name server can take over this broker's routes, or pose as its master; " +
			"a master judges what a slave forwards by the slave's address; and an auto-created topic stays on one broker")
	case !g.Authenticate && g.ServersProven:
		p.logger.Warn("clusterSecretFile protects only what servers say to each other: anyone can send, consume and administer; " +
			"set aclEnable or authenticationEnabled")
	}
	p.warnOfExemptions(s)
}

func (p *platform) warnOfNameServer(s *security, c config.NameServer) {
	switch g := s.guard; {
	case g.Authenticate && !g.ServersProven:
		p.logger.Warn("without clusterSecretFile, anyone can register or unregister a broker here, and so take over routes")
		if c.Controller.Self != "" {
			p.logger.Warn("without clusterSecretFile, anyone who reaches the controller's port can pose as a voter or a replica, and so choose masters")
		}
	case !g.Authenticate && g.ServersProven:
		p.logger.Warn("clusterSecretFile protects only what servers say to each other: anyone can delete a route, close one for writes " +
			"and change settings here; set aclEnable or authenticationEnabled")
	}
	if g := s.guard; g.Authenticate && g.File == nil && len(g.Initial) == 0 {
		p.logger.Warn("this name server knows no administrator, so nobody can delete a topic's route; set initAuthenticationUser")
	}
	p.warnOfExemptions(s)
}

func (p *platform) warnOfExemptions(s *security) {
	g := s.guard
	if !g.Authenticate {
		return
	}
	if !g.Authorize {
		p.logger.Warn("without authorizationEnabled, every user can do anything but manage users")
	}
	if len(g.SkipSignature) > 0 {
		p.logger.Warn("authenticationWhitelist lets anyone make these requests in any user's name", "codes", g.SkipSignature)
	}
	if len(g.SkipRules) > 0 {
		p.logger.Warn("authorizationWhitelist lets every user make these requests", "codes", g.SkipRules)
	}
	if len(g.Listing().Trusted) > 0 {
		p.logger.Warn("globalWhiteRemoteAddresses lets clients at those addresses do anything, without a key")
	}
}
