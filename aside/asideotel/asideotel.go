// Package asideotel reports a Cache or a Store to OpenTelemetry.
//
// Every metric and span has the attribute bestby.cache.name, which is its Name. Keys
// and values are never attributes.
//
//	bestby.hits               keys answered, by bestby.cache.tier: local or backend
//	bestby.misses             keys that needed a load, or that a Store did not find
//	bestby.misses.outdated    those that found an entry which a tag, a dependency, Clear or a restart had ended
//	bestby.misses.bypassed    those that could not use the server: held, owed, down or bypassed
//	bestby.absences           answers that were "no such row"
//	bestby.refreshes          keys reloaded ahead of their deadline
//	bestby.loads              calls of a loader; each is also a span, bestby.load
//	bestby.load.errors        those that failed, by error.type
//	bestby.load.duration      their time, in seconds, with error.type if they failed
//	bestby.value.stale        last good values served
//	bestby.value.unstorable   loaded values that would not come back whole, and were not cached
//	bestby.value.discarded    keys that were loaded under a lease, and then not stored
//	bestby.invalidations      keys and tags that were passed to Delete and DeleteTag
//	bestby.backend.errors     reads and writes of a key that the backend failed
//	bestby.invalidation.owed  invalidations that are waiting now
//	bestby.invalidation.lost  invalidations that were given up
//	bestby.audit.samples      hits that Cache.Audit compared with the database
//	bestby.audit.mismatches   those that were wrong
//
// The error.type of a failed load, and of its span, is timeout, canceled, overloaded,
// cycle, closed, unavailable or _OTHER. The span's status repeats that word. An error's
// text is never reported, because it can quote a key, a row or a query's parameters.
// A loader whose errors are safe to export can add them itself:
//
//	trace.SpanFromContext(ctx).RecordError(err)
//
// [ObserveOutbox] adds the metrics of an outbox.
//
// A load that Get or GetMany starts is a child of its caller's span. One that Load
// or LoadMany starts can serve several callers and outlive them, so it begins a
// trace of its own, with a link to the span of each caller whose miss it loads.
// Callers that only join a load that is under way get no link. If none of the linked
// spans is sampled, the load is a child of the first, and so is not sampled either.
package asideotel

import (
	"context"
	"errors"
	"sync"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/trace"

	"github.com/bestby-go/bestby/aside"
)

const scope = "github.com/bestby-go/bestby/aside/asideotel"

type observer struct {
	tracer   trace.Tracer
	counters map[aside.Event]metric.Int64Counter
	owed     metric.Int64UpDownCounter
	failures metric.Int64Counter
	duration metric.Float64Histogram
	labels   sync.Map // *labels by name
}

// labels are built once for each name, so that counting allocates nothing.
type labels struct{ plain, local, backend []metric.AddOption }

// New returns an observer that any number of Caches and Stores can share. For the
// global providers, pass otel.GetMeterProvider() and otel.GetTracerProvider().
func New(meters metric.MeterProvider, tracers trace.TracerProvider) (aside.Observer, error) {
	if meters == nil || tracers == nil {
		return nil, errors.New("asideotel: a provider is nil; to leave one out, pass its noop")
	}
	meter := meters.Meter(scope)
	o := &observer{tracer: tracers.Tracer(scope), counters: map[aside.Event]metric.Int64Counter{}}
	var errOwed, errFailures, errDuration error
	o.owed, errOwed = meter.Int64UpDownCounter("bestby.invalidation.owed",
		metric.WithUnit("{invalidation}"), metric.WithDescription("Invalidations that are waiting now."))
	o.failures, errFailures = meter.Int64Counter("bestby.load.errors",
		metric.WithUnit("{error}"), metric.WithDescription("Calls of a loader that failed."))
	o.duration, errDuration = meter.Float64Histogram("bestby.load.duration",
		metric.WithUnit("s"), metric.WithDescription("Duration of the calls of a loader."),
		metric.WithExplicitBucketBoundaries(0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10, 30))
	errs := []error{errOwed, errFailures, errDuration}
	for _, c := range counters() {
		instrument, err := meter.Int64Counter(c.name, metric.WithUnit(c.unit), metric.WithDescription(c.description))
		errs = append(errs, err)
		for _, event := range c.events {
			o.counters[event] = instrument
		}
	}
	return o, errors.Join(errs...)
}

func (o *observer) labelsOf(name string) *labels {
	if known, ok := o.labels.Load(name); ok {
		return known.(*labels)
	}
	with := func(more ...attribute.KeyValue) []metric.AddOption {
		return []metric.AddOption{metric.WithAttributes(append(more, cacheNameKey.String(name))...)}
	}
	l := &labels{plain: with(), local: with(tierKey.String("local")), backend: with(tierKey.String("backend"))}
	o.labels.Store(name, l)

	// An alert looks for an increase, and would miss the first failure if the series
	// began with it. So these series begin at 0.
	for _, event := range []aside.Event{aside.EventStale, aside.EventBackendError, aside.EventLost} {
		o.counters[event].Add(context.Background(), 0, l.plain...)
	}
	o.failures.Add(context.Background(), 0, with(errorTypeKey.String(otherError))...)
	for _, known := range knownErrors() {
		o.failures.Add(context.Background(), 0, with(errorTypeKey.String(known.name))...)
	}
	return l
}

func (o *observer) Count(name string, event aside.Event, n int) {
	ctx, l := context.Background(), o.labelsOf(name)
	options := l.plain
	switch event {
	case aside.EventLocalHit:
		options = l.local
	case aside.EventHit:
		options = l.backend
	case aside.EventAudit: // start the series, so that an alert sees the first mismatch
		o.counters[aside.EventMismatch].Add(ctx, 0, options...)
	case aside.EventOwed:
		o.owed.Add(ctx, int64(n), options...)
	case aside.EventDelivered, aside.EventLost:
		o.owed.Add(ctx, int64(-n), options...)
	}
	if counter := o.counters[event]; counter != nil {
		counter.Add(ctx, int64(n), options...)
	}
}

func (o *observer) StartLoad(ctx context.Context, name string, keys int) (context.Context, func(error)) {
	start := time.Now()
	ctx, links := takeLinks(ctx)
	ctx = followUnsampled(ctx, links)
	ctx, span := o.tracer.Start(ctx, "bestby.load",
		trace.WithAttributes(cacheNameKey.String(name), keyCountKey.Int(keys)), trace.WithLinks(links...))
	return ctx, func(err error) {
		outcome := []attribute.KeyValue{cacheNameKey.String(name)}
		if err != nil {
			errorType := errorTypeOf(err)
			outcome = append(outcome, errorTypeKey.String(errorType))
			span.SetAttributes(errorTypeKey.String(errorType))
			span.SetStatus(codes.Error, errorType)
			o.failures.Add(ctx, 1, metric.WithAttributes(outcome...))
		}
		span.End()
		o.duration.Record(ctx, time.Since(start).Seconds(), metric.WithAttributes(outcome...))
	}
}
