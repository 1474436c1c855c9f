package config

import "errors"

// NoID is the Identity.ID of a broker whose config leaves its id wholly to the controller.
const NoID = -1

func (d *brokerDraft) failoverKeys() []key {
	return []key{
		{name: "enableControllerMode", value: boolean(&d.controlled), off: falseWords},
		{name: "controllerAddr", value: addresses(&d.Replication.Controllers)},
		{name: "allAckInSyncStateSet", value: boolean(&d.allAck), indirect: true},
	}
}

// settleControlled is for a group whose master the controller picks. Any replica may
// become that, so brokerRole says only whether the master waits for its slaves.
func (d *brokerDraft) settleControlled(report *Report) error {
	if !report.written("brokerId") {
		d.Identity.ID = NoID
	}
	if !report.written("brokerRole") {
		d.role = syncMaster
	}
	r := &d.Replication
	if r.Synchronous = d.role != asyncMaster; r.MasterAddress != "" {
		report.needless("haMasterAddress", "under the controller, which names the master")
		r.MasterAddress = ""
	}
	if r.Synchronous && d.totalReplicas == r.MinInSync && r.MinInSync > 1 {
		report.warn("totalReplicas", "a group of %d stops writing when one broker is lost; run %d", d.totalReplicas, r.MinInSync+1)
	}
	var problems []error
	if len(r.Controllers) == 0 {
		problems = append(problems, report.refusal("enableControllerMode",
			"enableControllerMode=true needs controllerAddr: the addresses in the name servers' controllerDLegerPeers, as host:port;host:port"))
	}
	if d.allAck && !r.Synchronous {
		problems = append(problems, report.refusal("allAckInSyncStateSet",
			"allAckInSyncStateSet=true waits for slaves, and brokerRole=%s does not; remove one of them", asyncMaster))
	}
	return errors.Join(problems...)
}
