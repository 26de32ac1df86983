package sim

// guards lists what the simulation must catch the removal of.
var guards = []guard{
	// Owed invalidations.
	{"a repayment pays only the debts that arose before it left", "invalidate/repay.go", []edit{
		{"errs[i] == nil && d.serial <= serial", "errs[i] == nil"},
	}},
	{"debts are checked before the read", "cache/read.go", []edit{
		{"case c.invalidations.Owes(name) || slices.ContainsFunc(others, c.invalidations.Owes):", "case false:"},
		{"v.cell, cells = cells[0], cells[1:]", `v.cell, cells = cells[0], cells[1:]
		if c.invalidations.Owes(w.Query.Name) || slices.ContainsFunc(w.Query.Tags, c.invalidations.Owes) {
			v.state = entry.Held
		}`},
	}},
	{"an owed delete keeps its ReplicaLag", "invalidate/ledger.go", []edit{
		{"t.lag = max(t.lag, d.target.lag)", "t.lag = 0"},
	}},

	// Deletes and holds.
	{"a delete waits for a server write that left after it began", "invalidate/send.go", []edit{
		{"after: s.started,", "after: s.ended,"},
	}},
	{"writes to a key leave one at a time", "invalidate/send.go", []edit{
		{"case s.busy != nil:", "case false:"},
	}},
	{"a tag has the longest ReplicaLag of the process", "invalidate/invalidate.go", []edit{
		{"entry.Span(c.hub.caches.LongestLag(topic))", "c.lag"},
	}},
	{"a release keeps the holds of other processes", "invalidate/hold.go", []edit{
		{"case now < lapses+holdTime:", "case lapses < 0:"},
	}},
	{"a release keeps the hold of another Write in the process", "invalidate/hold.go", []edit{
		{"s.writes--", "s.writes = 0"},
		{"s := h.keys[t.key]", "s := h.stateOfLocked(t)"},
	}},
	{"a hold outlasts a commit that is in doubt", "invalidate/write.go", []edit{
		{"w.unsure.Load() > 0", "false"},
	}},
	{"holds are renewed", "invalidate/hold.go", []edit{
		{"if !o.renewing {", "if false {"},
	}},

	// Leases.
	{"a fill replaces only its own lease", "cache/load.go", []edit{
		{"			ops = append(ops, *op)\n", "op.If = backend.Always\nops = append(ops, *op)\n"},
	}},
	{"a lease drops the value that it carries if a tag has changed", "cache/load.go", []edit{
		{"slices.Equal(stamps, previous.Stamps[:len(stamps)])", "copy(previous.Stamps, stamps) >= 0"},
	}},
	{"a lease whose write got no answer is never used", "cache/load.go", []edit{
		{"if err != nil {\n\t\t\t// A write that got no answer", "if errors.Is(err, backend.ErrConflict) {\n//"},
	}},
	{"the last good value is read afresh", "cache/stale.go", []edit{
		{"c.lookUp(ctx, wants)", "for _, w := range wants { w.seen = w.flight.seen }"},
	}},

	// Shared loads.
	{"a poll takes the clock before its read", "cache/flight.go", []edit{
		{"began := t.tick()\n\t\tc.lookUp(ctx, wants)", "c.lookUp(ctx, wants)\nbegan := t.tick()"},
	}},
	{"a caller shares an earlier load only if it saw its lease", "cache/flight.go", []edit{
		{"p.lease != 0 && p.lease == seen.leaseToken()", "p.lease != 0"},
	}},
	{"a caller shares an earlier load only before its deadline", "cache/flight.go", []edit{
		{"sawLease && (p.deadline.IsZero() || seen.at.Before(p.deadline))", "sawLease"},
	}},
	{"an absence has a deadline for those who share its load", "cache/load.go", []edit{
		{" || l.cache.config.Negative.Lifetime() > 0", ""},
	}},
	{"a caller takes only an answer that is fresh for it", "cache/flight.go", []edit{
		{"f.offered && f.proof.covers(r.start, &w.seen) {", "f.offered {"},
	}},
	{"a load inside Write is not shared", "cache/read.go", []edit{
		{"w.seen.state, w.sharing = entry.Bypassed, sharesNothing", "w.seen.state = entry.Bypassed"},
	}},

	// Entries that are built from others.
	{"an entry has the stamps of those that it read", "cache/basis.go", []edit{
		{"append(o.draft.Stamps, b.stamps...)", "append(o.draft.Stamps, b.stamps[:0]...)"},
	}},
	{"an entry has the dependencies of those that it read", "cache/basis.go", []edit{
		{"range e.Dependencies {", "range e.Dependencies[:0] {"},
	}},
	{"a hit checks the content of its dependencies", "entry/validity.go", []edit{
		{"if s.content != d.Content {", "if false {"},
	}},
	{"a hit checks the stamps that its load showed", "entry/validity.go", []edit{
		{"case tag == nil:\n\t\t\tresult.Cause = Unverified", "case tag == nil:"},
	}},
	{"nothing is stored after an inner answer that was not", "cache/basis.go", []edit{
		{"unstorable: set.unstorable, ", ""},
	}},
	{"a stale inner answer makes the outer one stale", "cache/basis.go", []edit{
		{"set.stale || o.Stale", "false"},
	}},
	{"a lease does not vouch for the dependencies of its load", "cache/load.go", []edit{
		{"if o.derived || ", "if "},
	}},
	{"a copy goes with what it was built from", "cache/copies.go", []edit{
		{"from.EndedBy = append(from.EndedBy, names...)", ""},
	}},
	{"a value with a new tag is loaded again", "cache/tags.go", []edit{
		{"if o := &outcomes[i]; !versions.stamp(o) {", "versions.readNew(ctx, c, slices.Clone(outcomes[i].tags))\nif o := &outcomes[i]; !versions.stamp(o) {"},
	}},

	{"an entry expires with its dependencies", "cache/read.go", []edit{
		{"v.expireWithDependencies()", ""},
	}},
	{"a dependency past its grace is not served", "entry/validity.go", []edit{
		{"deadline, grace := evidence.Lifetime(space, inner)", "deadline, grace := evidence.Lifetime(space, inner)\ngrace = max(grace, s.Grace)"},
	}},
	{"a changed dependency is never served as stale", "cache/read.go", []edit{
		{"case entry.Restarted:", "case entry.DependencyChanged:\nv.cell.Deadline = min(v.cell.Deadline, entry.At(v.at))\ncase entry.Restarted:"},
	}},

	// Reads inside loaders.
	{"a nested load takes a slot", "cache/load.go", []edit{
		{"Exempt: call.inWrite}", "Exempt: call.direct || call.depth > 0}"},
	}},
	{"a nested read waits for a slow query", "cache/nested.go", []edit{
		{"case w.role == follows && f.gaveWay.Load():", "case waited >= nestedWait && w.role != loads:\nw.sharing = sharesNothing\nfallthrough\ncase w.role == follows && f.gaveWay.Load():"},
	}},
	{"a load that waits for nobody keeps its lease", "cache/slow.go", []edit{
		{"\t\tl.renewLeases(ctx)\n", "l.scope.giveWay()\n"},
	}},

	// Clear.
	{"an entry from before the marker is a miss", "entry/validity.go", []edit{
		{"s.Cleared < marker {", "false {"},
	}},
	{"a hit checks the markers of its dependencies", "entry/validity.go", []edit{
		{"case inner.Cleared < evidence.Marker(space):", "case false:"},
	}},
	{"Clear waits until every process has looked", "cache/clear.go", []edit{
		{"!task.Sleep(ctx, clearWait)", "!task.Sleep(ctx, 0)"},
	}},
	{"a lease does not vouch for a replica that lags behind a Clear", "cache/load.go", []edit{
		{"o.derived || l.lagsBehindClear() {", "o.derived {"},
	}},
	{"a Clear holds at once for the other Caches of its process", "cache/clear.go", []edit{
		{"version := m.cache.commons.marker(of)", "var version uint64"},
	}},
	{"a load from before a Clear is not shared", "cache/flight.go", []edit{
		{"case o.marker < w.seen.marker:", "case false:"},
	}},

	// The local tier.
	{"local copies are forgotten after the delete", "invalidate/invalidate.go", []edit{
		{"\t\tc.hub.forget(t.key)\n", "_ = t\n"},
		{"var missed []debt", "for _, t := range targets { c.hub.forget(t.key) }\nvar missed []debt"},
	}},
	{"a copy counts from before its read", "cache/copies.go", []edit{
		{"p.keep(w, ticket)", "p.keep(w, p.ticket())"},
	}},
	{"only the leader of a tagged load keeps a copy", "cache/copies.go", []edit{
		{"case w.flight != nil && w.role == follows && len(w.Query.Tags) > 0:", "case false:"},
	}},
	{"a loader is never served a copy", "cache/copies.go", []edit{
		{"p.tier != nil && call.scope == nil &&", "p.tier != nil &&"},
	}},
	{"copies are not served on a silent link", "local/fence.go", []edit{
		{"s != nil && int64(now) < s.liveUntil.Load() &&", "s != nil && s.liveUntil.Load() != 0 &&"},
	}},
	{"a new subscription vouches for no earlier copy", "local/fence.go", []edit{
		{" && s.began.Load() <= clock", ""},
	}},
	{"an invalidated copy is no last good value", "local/local.go", []edit{
		{"t.fence.Now() >= c.staleUntil || c.invalidated()", "t.fence.Now() >= c.staleUntil"},
	}},

	// Server lives.
	{"an entry from an earlier life is a miss", "entry/validity.go", []edit{
		{"return s.ServerLife != 0 && ", "return false && "},
	}},
	{"a lease has the life of the read before it", "keyspace/keyspace.go", []edit{
		{"e.Life = cell.ServerLife", "e.Life = 0"},
	}},
	{"a fill has the life of its lease", "cache/load.go", []edit{
		{"\t\t\tops = append(ops, *op)\n", `vacant := c.keyspace.Vacant(name)
			if now, err := vacant.Replace(name, r.entry); err == nil {
				op.Value = now.Value
			}
			ops = append(ops, *op)
`},
	}},
	{"recent invalidations are repeated in a new life", "invalidate/invalidate.go", []edit{
		{"_ = c.deliver(ctx, own)", "_, _ = c, own"},
	}},
	{"the life is noted before an invalidation is sent", "invalidate/send.go", []edit{
		{"recent.Add(keys[i], lives[i],", "recent.Add(keys[i], 0,"},
	}},
	{"a repeat that fails is tried again", "keyspace/journal.go", []edit{
		{"errs[i] == nil && e != nil", "len(errs) > i && e != nil"},
	}},

	// The Store.
	{"a rewrite never brings a deleted record back", "store/live.go", []edit{
		{"return r.Replace(r.key.Name, &r.Entry)", "op, err := keyspace.Put(r.key.Name, &r.Entry)\nreturn &op, err"},
	}},
	{"Take gives a record to one caller", "store/store.go", []edit{
		{"return r.Replace(key.Name, nil)", "return &backend.Op{Key: key.Name, Delete: true}, nil"},
	}},
	{"a stamp that differs revokes its record", "store/live.go", []edit{
		{"case tag.Version() != r.Stamps[i].Version:", "case tag.Version() == 0:"},
	}},
	{"Expire keeps the versions of its tags", "store/store.go", []edit{
		{"if _, err := s.stamp(ctx, TagsOf(r.Stamps), lastMoment(&r.Entry)); err != nil {", "var err error\nif r.Stamps, err = s.stamp(ctx, TagsOf(r.Stamps), lastMoment(&r.Entry)); err != nil {"},
	}},
	{"a record from before its tag is revoked by time", "store/live.go", []edit{
		{"case tag.Deleted > 0 && tag.Deleted >= r.Born:", "case false:"},
	}},
	{"the copy of a Rename is linked to the old key", "store/rename.go", []edit{
		{"append(e.Stamps, entry.Stamp{Tag: from.Name, Version: version})", "e.Stamps"},
	}},
	{"the copy of a Rename is not live before the commit", "store/live.go", []edit{
		{"result = arriving", "result = live"},
	}},
	{"rival Renames have different links", "store/rename.go", []edit{
		{"xxhash.Sum64String(to)", `xxhash.Sum64String("")`},
	}},

	// The Store in a new life.
	{"a Delete is repeated in a new life", "store/revoke.go", []edit{
		{"s.revocations.Add(key, lives[i], now)", "_, _, _ = i, key, now"},
	}},
	{"a DeleteTag is repeated in a new life", "store/revoke.go", []edit{
		{"s.revocations.Add(name, lives[i], deleted[i])", ""},
	}},
	{"a Take or a Rename is repeated in a new life", "store/live.go", []edit{
		{"if err == nil && revokes {", "if false && revokes {"},
	}},
	{"the life is noted before a Delete is sent", "store/revoke.go", []edit{
		{"s.revocations.Add(key, lives[i], now)", "_ = i\ns.revocations.Add(key, 0, now)"},
	}},
	{"the life is noted before a Take or a Rename is sent", "store/live.go", []edit{
		{"life = s.revocations.Life(key.Name)", ""},
	}},
	{"a repeat spares a newer record", "store/revoke.go", []edit{
		{" || cell.Born > bornBy[i]", ""},
	}},
}
