// Package outbox invalidates a cache from the database, so that a writer who
// never calls Delete leaves no old row behind.
//
// Triggers write the old and the new key of each changed row into one table, in the
// writer's own transaction. Every process polls that table, invalidates the keys,
// and deletes the rows whose invalidation has landed. One such round through the
// table is a pass, and a row whose key was invalidated is delivered.
//
// This is a safety net, one pass behind the commit. To read your own writes, use
// aside.Write as well.
package outbox

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"time"
)

const (
	defaultTable = "bestby_outbox"
	defaultEvery = 100 * time.Millisecond
)

// Options configures an [Outbox]. Only Dialect is required.
type Options struct {
	Dialect Dialect

	// Table is where keys wait for delivery. The default is bestby_outbox.
	// On PostgreSQL it may be written as schema.table.
	Table string

	// Every is the pause between two passes. The default is 100 ms. The pause grows,
	// to at most 5 s, while passes are slow.
	Every time.Duration

	Logger *slog.Logger // the default is slog.Default
}

// Outbox delivers the changes of a database to caches. It is safe for concurrent
// use, and no goroutine of its own outlives a call.
type Outbox struct {
	db      *sql.DB
	dialect dialect
	every   time.Duration
	rules   []Rule
	report  *report
}

// New checks the options and the rules. It does not touch the database: apply
// [Outbox.SQL] in a migration, then call [Outbox.Check] and [Outbox.Run].
//
// db must reach the primary, because a replica may not have the latest rows.
func New(db *sql.DB, o Options, rules ...Rule) (*Outbox, error) {
	o.Table = cmp.Or(o.Table, defaultTable)
	if err := validate(db, o, rules); err != nil {
		return nil, fmt.Errorf("bestby: outbox: %w", err)
	}
	return &Outbox{
		db:      db,
		dialect: o.Dialect.on(o.Table),
		every:   cmp.Or(o.Every, defaultEvery),
		rules:   slices.Clone(rules),
		report:  newReport(cmp.Or(o.Logger, slog.Default()).With("outbox", o.Table)),
	}, nil
}

func validate(db *sql.DB, o Options, rules []Rule) error {
	switch {
	case db == nil:
		return errors.New("the database is nil")
	case o.Dialect.on(o.Table) == nil:
		return errors.New("Options.Dialect must be Postgres, MySQL or SQLite")
	case o.Every < 0:
		return fmt.Errorf("Options.Every is negative: %v", o.Every)
	case len(rules) == 0:
		return errors.New("there is no rule: pass at least one from Watch")
	}
	if err := validateName("Options.Table", o.Table); err != nil {
		return err
	}
	named := map[string]bool{}
	for _, r := range rules {
		switch err := r.validate(); {
		case err != nil:
			return fmt.Errorf("rule %q: %w", r.name, err)
		case named[r.name]:
			return fmt.Errorf("two rules are named %q", r.name)
		case r.table == o.Table:
			return fmt.Errorf("rule %q watches the outbox's own table", r.name)
		}
		named[r.name] = true
	}
	return nil
}

// SQL returns the statements that create the table and the triggers. Execute each
// string whole, in order: each is one line, and some contain semicolons. They are safe
// to run again, even while others write.
//
// Renaming or dropping a column that a rule names breaks every write to its table on
// MySQL, and loses its changes on PostgreSQL. So change the rule, and run these
// statements in the same migration. On PostgreSQL, also run them after adding a
// partition. They do not drop the triggers of a rule that you removed or renamed.
func (o *Outbox) SQL() []string {
	statements := []string{o.dialect.createTable()}
	for _, r := range o.rules {
		// A trigger on a misspelt column can be created, and then fails every write.
		statements = append(statements, selectColumns(o.dialect, r))
		statements = append(statements, o.dialect.createTriggers(r)...)
	}
	return statements
}

// Check returns an error unless the table and every rule's triggers are there,
// enabled and current. It refuses a connection that cannot delete from the table,
// such as one to a read-only replica, and triggers whose owner lacks a privilege. It
// also refuses a schema in which changes escape the triggers:
//
//   - On PostgreSQL, a partition that was added after [Outbox.SQL] last ran, a virtual
//     generated column, and row-level security that hides rows from the outbox.
//   - On MySQL, a foreign key that cascades into a watched table, and a key column
//     of type TIMESTAMP. It cannot prevent TRUNCATE, which fires no trigger there.
//   - On SQLite, a table where REPLACE can remove a row with another key, unless
//     PRAGMA recursive_triggers is on. Every writer's connection needs that setting.
//
// Changes of the schema, such as dropping or detaching a partition, fire no trigger.
// On PostgreSQL, TRUNCATE records only the rows that its transaction can see, so run
// it at READ COMMITTED. Where a change escapes, call the Cache's Clear afterwards.
func (o *Outbox) Check(ctx context.Context) error {
	var faults []error
	if err := o.checkTable(ctx); err != nil {
		faults = append(faults, fmt.Errorf("bestby: outbox: %w", err))
	}
	for _, r := range o.rules {
		if err := o.checkRule(ctx, r); err != nil {
			faults = append(faults, fmt.Errorf("bestby: outbox: rule %q on table %q: %w", r.name, r.table, err))
		}
	}
	err := errors.Join(faults...)
	if ctx.Err() == nil {
		o.report.checked(err)
	}
	return err
}

// Run makes pass after pass until ctx ends, and returns that error. Failures are
// logged, counted and retried. It also calls [Outbox.Check] once a minute. While that
// fails, Run logs it and Lag grows, but the rows that are there are still delivered.
//
// Call it in every process. While the cache's server is down, each process then
// learns which keys have changed, and does not serve their old entries when the
// server returns. A Cache remembers at most 125,000 such keys; the rest are served
// until their rows are delivered.
func (o *Outbox) Run(ctx context.Context) error {
	var checking sync.WaitGroup // beside the passes, since a check may wait for a migration
	defer checking.Wait()
	checkCtx, stopChecking := context.WithCancel(ctx)
	defer stopChecking() // or a panic in a rule would wait for ctx to end
	checking.Go(func() { o.keepChecking(checkCtx) })
	(&runner{box: o}).run(ctx)
	return ctx.Err()
}

// Drain makes one pass, and then calls [Outbox.Check]. When it returns nil, the keys of
// every commit before the call have been invalidated. After an error, the rows that were
// not delivered are still in the table.
func (o *Outbox) Drain(ctx context.Context) error {
	p, began := pass{box: o}, time.Now()
	if err := p.run(ctx); err != nil {
		return fmt.Errorf("bestby: outbox: %w", err)
	}
	if err := o.Check(ctx); err != nil {
		return err
	}
	o.report.completed(began, p.unknown)
	return nil
}

// Lag is the time since the last complete pass through the table began, or since
// [New] if there was none. Every commit older than that has been delivered. A pass
// does not count while the last [Outbox.Check] has failed.
func (o *Outbox) Lag() time.Duration { return o.Stats().Lag }

// Stats returns the counters of this process.
func (o *Outbox) Stats() Stats { return o.report.current() }
