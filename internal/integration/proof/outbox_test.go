//go:build unix

package proof

import (
	"database/sql"
	"fmt"
	"math/rand/v2"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/bestby-go/bestby/internal/testkit/testserver"
)

func TestTheOutbox(t *testing.T) {
	alone(t)
	for _, name := range []string{"postgres", "pgbouncer", "mariadb", "sqlite"} {
		t.Run(name, func(t *testing.T) {
			alone(t)
			newDatabase := startDatabases(t, name)
			run := func(name string, test func(*testing.T, topology, database)) {
				t.Run(name, func(t *testing.T) { test(t, start(t, "redis"), newDatabase(t)) })
			}
			run("no read is stale after Drain though writers never delete", writersNeverDelete)
			run("an outage that kills every writer leaves survivors no old row", outageKillsTheWriters(2))
			run("an outage that kills every process leaves a new one no old row", outageKillsTheWriters(0))
			run("a drainer killed in mid-batch loses and delays nothing", drainerIsKilled)
			run("a drainer stopped in mid-batch loses and delays nothing", drainerIsStopped)
			run("an invalidation follows its commit within a poll or two", invalidationFollowsCommit)
			run("a backlog drains in linear time and flat memory", backlogDrains)
			run("an outage takes little processor time, and delivery resumes soon after it", outageIsCheap)
		})
	}
}

// changes returns statements by their kind. Each takes an even id as %[1]d, and a new version as %[2]d.
func (d database) changes() map[string]string {
	const upsert = "INSERT INTO items (id, version) VALUES (%[1]d, %[2]d), (%[1]d + 1, %[2]d) "
	changes := map[string]string{
		"updates":      "UPDATE items SET version = %[2]d WHERE id = %[1]d",
		"key updates":  "UPDATE items SET id = 2 * %[1]d + 1 - id, version = %[2]d WHERE id IN (%[1]d, %[1]d + 1)",
		"bulk updates": "UPDATE items SET version = %[2]d WHERE id >= %[1]d",
		"deletes":      "DELETE FROM items WHERE id = %[1]d",
		"upserts":      upsert + "ON CONFLICT (id) DO UPDATE SET version = excluded.version",
		"cascades":     "DELETE FROM owners WHERE id = %[1]d",
	}
	switch d.Driver {
	case "pgx":
		changes["truncation"] = "TRUNCATE items /* %[1]d */"
		changes["cascading truncation"] = "TRUNCATE owners CASCADE /* %[1]d */"
	case "mysql":
		changes["upserts"] = upsert + "ON DUPLICATE KEY UPDATE version = VALUES(version)"
		delete(changes, "cascades")
		fallthrough
	case "sqlite":
		changes["replacements"] = "REPLACE INTO items (id, version) VALUES (%[1]d, %[2]d)"
	}
	return changes
}

// restoreItems leaves an item of version 0, with an owner of its own, under each even id.
func restoreItems(t *testing.T, db *sql.DB) {
	var owners []string
	for id := 0; id < itemCount; id += 2 {
		owners = append(owners, fmt.Sprintf("(%d)", id))
	}
	execute(t, db, "DELETE FROM items", "DELETE FROM owners", "INSERT INTO owners VALUES "+strings.Join(owners, ", "),
		"INSERT INTO items SELECT id, id, 0 FROM owners")
}

// race makes random changes from several connections at once. The database may
// refuse one to end a deadlock, and it is then tried again.
func race(t *testing.T, db *sql.DB, change string, round int) {
	const writers, changesEach, attempts = 3, 5, 10
	together(writers, func(writer int) {
		random := rand.New(rand.NewPCG(*seed, uint64(round*writers+writer)))
		for range changesEach {
			statement := fmt.Sprintf(change, 2*random.IntN(itemCount/2), 1+random.IntN(1<<30))
			_, err := db.ExecContext(t.Context(), statement)
			for attempt := 1; err != nil && attempt < attempts; attempt++ {
				_, err = db.ExecContext(t.Context(), statement)
			}
			if err != nil {
				t.Errorf("%s: %v", statement, err)
			}
			time.Sleep(time.Duration(random.IntN(4000)) * time.Microsecond)
		}
	})
}

// Each race has one kind of change, so that no other kind makes up for a missed key.
func writersNeverDelete(t *testing.T, top topology, d database) {
	db := d.createItems(t, 1)
	d.watch(t, db, newCache(t, top.patient(), rowOptions()).Delete)
	s := service{Target: top.patient(), Database: d, Polls: true, Reads: true}
	services := []*child{s.spawn(t), s.spawn(t), s.spawn(t)}
	for round := range sized(1, 10) {
		for kind, change := range d.changes() {
			drainer := services[rand.IntN(len(services))]
			restoreItems(t, db)
			drainer.drain()
			wantNoStaleItem(t, "after inserts", services...)
			race(t, db, change, round)
			drainer.drain()
			wantNoStaleItem(t, "after "+kind, services...)
		}
	}
}

const changeEveryItem = "UPDATE items SET version = version + 1"

func outageKillsTheWriters(survivors int) func(*testing.T, topology, database) {
	return func(t *testing.T, top topology, d database) {
		db, witness := d.createItems(t, itemCount), newCache(t, top.patient(), rowOptions())
		d.watch(t, db, witness.Delete)
		relayed, relays := top.relayed(t, top.servers)
		s := service{Target: relayed, Database: d, Polls: true, Reads: true}
		fill(t, witness, itemCount)
		writers, others := []*child{s.spawn(t), s.spawn(t)}, []*child{}
		for range survivors {
			others = append(others, s.spawn(t))
		}

		relays[0].Refuse()
		for half, writer := range writers {
			writer.ask("execute", changeEveryItem, "WHERE id % 2 =", half)
			if writer.ask("drain") == "drained" {
				t.Error("Drain returned nil while the server was cut off")
			}
			writer.kill()
		}
		if stale := staleItems(t.Context(), witness, db); len(stale) != itemCount {
			t.Fatalf("the server holds %d old rows when it returns, want %d", len(stale), itemCount)
		}
		relays[0].Heal()

		wantFreshOnceDrained := func(c *child) {
			testserver.Eventually(t, "Drain returns nil", func() bool { return c.ask("drain") == "drained" })
			wantNoStaleItem(t, "after the outage", c)
		}
		for _, survivor := range others {
			wantFreshOnceDrained(survivor)
		}
		wantFreshOnceDrained(s.spawn(t))
	}
}

// overtakeADrainer interrupts one process halfway through a batch, and has another do the work.
func overtakeADrainer(t *testing.T, top topology, d database, interrupt func(*child)) (stalled, other *child) {
	db, witness := d.createItems(t, itemCount), newCache(t, top.patient(), rowOptions())
	d.watch(t, db, witness.Delete)
	fill(t, witness, itemCount)
	stalled = service{Target: top.patient(), Database: d, Stalls: true}.spawn(t)
	other = service{Target: top.patient(), Database: d}.spawn(t)
	execute(t, db, changeEveryItem)
	if answer := stalled.ask("drain"); answer != "halfway" {
		t.Fatalf("the drainer said %s, want halfway", answer)
	}
	interrupt(stalled)
	if len(staleItems(t.Context(), witness, db)) == 0 {
		t.Fatal("the drainer left nothing to do")
	}
	within(t, "another process drains", timed(other.drain), 200*time.Millisecond)
	wantNoStaleItem(t, "after the interruption", other)
	return stalled, other
}

func drainerIsKilled(t *testing.T, top topology, d database) {
	overtakeADrainer(t, top, d, (*child).kill)
}

func drainerIsStopped(t *testing.T, top topology, d database) {
	stalled, other := overtakeADrainer(t, top, d, func(c *child) { pause(c.Process.Pid) })

	// When it wakes it must not take newer rows, of other keys, for those that it delivered.
	witness := newCache(t, top.patient(), rowOptions())
	awaitCaching(t, witness, itemCount, -1)
	other.ask("execute", fmt.Sprintf("INSERT INTO items (id, version) VALUES (%d, 0)", itemCount))
	must(0, stalled.Process.Signal(syscall.SIGCONT))
	if answer := stalled.ask("go on"); answer != "drained" {
		t.Fatalf("Drain after the stop: %s", answer)
	}
	other.drain()
	if got := must(witness.Get(t.Context(), itemCount, row(0))); got != 0 {
		t.Errorf("a row that changed during the stop is %d, want 0", got)
	}
}
