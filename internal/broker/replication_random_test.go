package broker_test

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"testing"

	"github.com/apogee-mq/apogee/internal/disk/crashfs"
)

var faultSeeds = flag.Int("fault-seeds", 4, "how many seeded runs of a group under faults to make")

// faultRun is a synchronous group of three, to which things happen under load.
type faultRun struct {
	*replicaSet
	random  *rand.Rand
	members []*member // by id
	backups []*crashfs.FS
	durable bool
}

// crash ends a broker in one of the ways that the others must make up for.
func (r *faultRun) crash(id int) *crashfs.FS {
	m, how := r.members[id], r.random.IntN(5)
	r.t.Logf("broker %d ends in way %d", id, how)
	if how == 0 {
		return m.stop()
	}
	m.unplug()
	defer m.stop()
	switch how {
	case 1:
		return m.fs.AfterKill()
	case 2:
		return emptyDisk()
	case 3:
		return r.backups[id]
	}
	return r.afterPowerCut(m)
}

func (r *faultRun) afterPowerCut(m *member) *crashfs.FS {
	return m.fs.AfterPowerCut(rand.New(rand.NewPCG(r.random.Uint64(), 0)), []float64{0, 0.5, 0.9}[r.random.IntN(3)])
}

func (r *faultRun) restart(id int, fs *crashfs.FS) { r.members[id] = r.start(int64(id), fs) }

func (r *faultRun) strike(ledger *sendLedger) {
	slave := 1 + r.random.IntN(2)
	if r.random.IntN(2) == 0 {
		r.t.Logf("slave %d falls behind", slave)
		r.members[slave].link.cut()
		ledger.awaitMore(1 + r.random.IntN(100))
		r.members[slave].link.mend()
	}
	switch fault := r.random.IntN(4); {
	case fault == 0:
		r.restart(slave, r.crash(slave))
	case fault == 1:
		r.t.Logf("slave %d is promoted", slave)
		old := r.crash(0)
		r.restart(0, r.members[slave].stop())
		r.restart(slave, old)
	case fault == 2 && r.durable:
		r.t.Log("all lose power")
		var disks []*crashfs.FS
		for _, m := range r.members {
			m.unplug()
		}
		for _, m := range r.members {
			disks = append(disks, r.afterPowerCut(m))
			m.stop()
		}
		for _, id := range r.random.Perm(len(disks)) {
			r.restart(id, disks[id])
		}
	default:
		r.restart(0, r.crash(0))
	}
}

func TestSynchronousGroupLosesNothingUnderRandomFaults(t *testing.T) {
	for seed := range uint64(*faultSeeds) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			r := &faultRun{random: rand.New(rand.NewPCG(seed, 0)), members: make([]*member, 3), durable: seed%2 == 0}
			options := []option{syncMaster, smallSegments}
			if r.durable {
				options = append(options, syncFlush)
			}
			r.replicaSet = newReplicaSet(t, options...)
			for id := range r.members {
				r.restart(id, emptyDisk())
			}
			ledger := newSendLedger(t)
			r.members[0].agreesWith(r.members[1:]...)
			for range 8 {
				stop := ledger.load(r.members[0])
				r.backups = nil
				for _, m := range r.members {
					r.backups = append(r.backups, m.fs.AfterKill())
				}
				ledger.awaitMore(1 + r.random.IntN(100))
				r.strike(ledger)
				stop()
				r.members[0].agreesWith(r.members[1:]...)
				for _, m := range r.members {
					ledger.check(m)
				}
			}
		})
	}
}
