package asideotel

import (
	"context"
	"errors"

	"go.opentelemetry.io/otel/attribute"

	"github.com/bestby-go/bestby/aside"
)

const (
	cacheNameKey  attribute.Key = "bestby.cache.name"
	tierKey       attribute.Key = "bestby.cache.tier"
	keyCountKey   attribute.Key = "bestby.load.key.count"
	outboxNameKey attribute.Key = "bestby.outbox.name"
	errorTypeKey  attribute.Key = "error.type"
)

// counter describes the metric that counts some events.
type counter struct {
	name, unit, description string
	events                  []aside.Event
}

func counters() []counter {
	of := func(name, unit, description string, events ...aside.Event) counter {
		return counter{name: name, unit: unit, description: description, events: events}
	}
	return []counter{
		of("bestby.hits", "{hit}", "Keys answered from the cache.", aside.EventLocalHit, aside.EventHit),
		of("bestby.misses", "{miss}", "Keys that needed a load, or that a Store did not find.", aside.EventMiss),
		of("bestby.misses.outdated", "{miss}", "Misses that found an entry which a tag, a dependency, Clear or a restart had ended.", aside.EventOutdated),
		of("bestby.misses.bypassed", "{miss}", "Misses that could not use the server.", aside.EventBypassed),
		of("bestby.absences", "{absence}", "Answers that there is no such row.", aside.EventAbsent),
		of("bestby.refreshes", "{refresh}", "Keys reloaded ahead of their deadline.", aside.EventRefresh),
		of("bestby.loads", "{load}", "Calls of a loader.", aside.EventLoad),
		of("bestby.value.stale", "{value}", "Last good values served in place of an error.", aside.EventStale),
		of("bestby.value.unstorable", "{value}", "Loaded values that would not come back whole.", aside.EventUnstorable),
		of("bestby.value.discarded", "{value}", "Keys that were loaded under a lease, and then not stored.", aside.EventDiscarded),
		of("bestby.invalidations", "{invalidation}", "Keys and tags that were passed to Delete and DeleteTag.", aside.EventInvalidation),
		of("bestby.backend.errors", "{error}", "Reads and writes of a key that the backend failed.", aside.EventBackendError),
		of("bestby.invalidation.lost", "{invalidation}", "Invalidations that were given up.", aside.EventLost),
		of("bestby.audit.samples", "{sample}", "Hits that were compared with the database.", aside.EventAudit),
		of("bestby.audit.mismatches", "{mismatch}", "Sampled hits that were wrong.", aside.EventMismatch),
	}
}

// knownError is an error that has an error.type of its own.
type knownError struct {
	name  string
	cause error
}

// otherError is OpenTelemetry's name for an error of no listed type.
const otherError = "_OTHER"

// knownErrors is a fixed list, because an error's text may quote a key or a value.
// The first match wins, so the library's errors precede those that they may wrap.
func knownErrors() []knownError {
	return []knownError{
		{name: "overloaded", cause: aside.ErrOverloaded},
		{name: "cycle", cause: aside.ErrCycle},
		{name: "closed", cause: aside.ErrClosed},
		{name: "unavailable", cause: aside.ErrUnavailable},
		{name: "timeout", cause: context.DeadlineExceeded},
		{name: "canceled", cause: context.Canceled},
	}
}

func errorTypeOf(err error) string {
	for _, known := range knownErrors() {
		if errors.Is(err, known.cause) {
			return known.name
		}
	}
	return otherError
}
