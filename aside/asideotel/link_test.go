package asideotel_test

import (
	"context"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"go.opentelemetry.io/otel/metric/noop"
	sdk "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"
	"go.opentelemetry.io/otel/trace"

	"github.com/bestby-go/bestby/aside"
	"github.com/bestby-go/bestby/aside/asideotel"
	"github.com/bestby-go/bestby/backend/memory"
	"github.com/bestby-go/bestby/ttl"
)

// tracing is an observer whose spans are recorded.
type tracing struct {
	observer aside.Observer
	tracer   trace.Tracer
	spans    *tracetest.SpanRecorder
}

func newTracing(t *testing.T) tracing {
	spans := tracetest.NewSpanRecorder()
	tracers := sdk.NewTracerProvider(sdk.WithSpanProcessor(spans))
	observer, err := asideotel.New(noop.NewMeterProvider(), tracers)
	if err != nil {
		t.Fatal(err)
	}
	return tracing{observer: observer, tracer: tracers.Tracer("test"), spans: spans}
}

func (tr tracing) request(t *testing.T) (context.Context, trace.SpanID) {
	ctx, span := tr.tracer.Start(t.Context(), "request")
	return ctx, span.SpanContext().SpanID()
}

func (tr tracing) cache(t *testing.T, o aside.CacheOptions[int, int]) *aside.Cache[int, int] {
	b, _ := memory.New()
	o.Name, o.TTL, o.Observer = "row", ttl.For(time.Hour), tr.observer
	c, err := aside.NewCache(b, o)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		_ = c.Close(t.Context())
		_ = b.Close()
	})
	return c
}

func linksOf(span sdk.ReadOnlySpan) (ids []trace.SpanID) {
	for _, link := range span.Links() {
		ids = append(ids, link.SpanContext.SpanID())
	}
	return ids
}

func echo(_ context.Context, key int) (int, error) { return key, nil }

func TestALoadLinksToItsCallerAndALoadInsideItDoesNot(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		tr := newTracing(t)
		parts := tr.cache(t, aside.CacheOptions[int, int]{})
		wholes := tr.cache(t, aside.CacheOptions[int, int]{
			Loader: func(ctx context.Context, key int) (int, error) { return parts.Get(ctx, key, echo) },
		})
		ctx, caller := tr.request(t)
		_, err := wholes.Load(ctx, 1)
		synctest.Wait()
		ended := tr.spans.Ended()
		if err != nil || len(ended) != 2 {
			t.Fatalf("got %d spans and the error %v, want 2 and none", len(ended), err)
		}
		inner, outer := ended[0], ended[1]
		if got := linksOf(outer); !slices.Equal(got, []trace.SpanID{caller}) || outer.Parent().IsValid() {
			t.Errorf("the outer load links to %v under %v, want %v and no parent", got, outer.Parent().SpanID(), caller)
		}
		if got, want := inner.Parent().SpanID(), outer.SpanContext().SpanID(); got != want || len(inner.Links()) != 0 {
			t.Errorf("the inner load links to %v under %v, want no links under %v", linksOf(inner), got, want)
		}
	})
}

func TestAGatheredLoadLinksToTheCallerOfEachKey(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		tr := newTracing(t)
		var batches sync.Map // the keys of each load, by its span
		c := tr.cache(t, aside.CacheOptions[int, int]{
			MaxLoads: 1,
			BatchLoader: func(ctx context.Context, keys []int) (map[int]int, error) {
				batches.Store(trace.SpanContextFromContext(ctx).SpanID(), slices.Clone(keys))
				time.Sleep(100 * time.Millisecond)
				return nil, nil
			},
		})
		callers := make([]trace.SpanID, 20)
		var requests sync.WaitGroup
		for key := range callers {
			var ctx context.Context
			ctx, callers[key] = tr.request(t)
			requests.Go(func() { _, _ = c.Load(ctx, key) })
		}
		requests.Wait()
		synctest.Wait()

		ended := tr.spans.Ended()
		if len(ended) == 0 || len(ended) >= len(callers) {
			t.Fatalf("got %d loads for %d callers, want some gathered", len(ended), len(callers))
		}
		for _, span := range ended {
			batch, _ := batches.Load(span.SpanContext().SpanID())
			var linkedKeys []int
			for _, id := range linksOf(span) {
				linkedKeys = append(linkedKeys, slices.Index(callers, id))
			}
			slices.Sort(linkedKeys)
			if want := slices.Sorted(slices.Values(batch.([]int))); !slices.Equal(linkedKeys, want) {
				t.Errorf("a load links to the callers of %v, want those of %v", linkedKeys, want)
			}
		}
	})
}

func TestASpanIsLinkedOnceHoweverOftenItAsked(t *testing.T) {
	tr := newTracing(t)
	linker := tr.observer.(aside.Linker)
	first, firstID := tr.request(t)
	second, secondID := tr.request(t)
	load := t.Context()
	for _, caller := range []context.Context{first, first, second} {
		load = linker.Link(caller)(load)
	}
	_, end := tr.observer.StartLoad(load, "row", 3)
	end(nil)
	if got, want := linksOf(tr.spans.Ended()[0]), []trace.SpanID{firstID, secondID}; !slices.Equal(got, want) {
		t.Errorf("got links to %v, want %v", got, want)
	}
}

func TestALinkOutlivesTheReuseOfItsCallersContext(t *testing.T) {
	tr := newTracing(t)
	first, want := tr.request(t)
	pooled := &struct{ context.Context }{first}
	link := tr.observer.(aside.Linker).Link(pooled)
	pooled.Context, _ = tr.request(t)

	_, end := tr.observer.StartLoad(link(t.Context()), "row", 1)
	end(nil)
	if got := linksOf(tr.spans.Ended()[0]); !slices.Equal(got, []trace.SpanID{want}) {
		t.Errorf("got links to %v, want %v", got, want)
	}
}

func TestACallerWithoutASpanNeedsNoLink(t *testing.T) {
	if newTracing(t).observer.(aside.Linker).Link(t.Context()) != nil {
		t.Error("got a function, want nil")
	}
}

func TestALoadForAnUnsampledRequestStartsNoSampledTrace(t *testing.T) {
	tr := newTracing(t)
	c := tr.cache(t, aside.CacheOptions[int, int]{Loader: func(ctx context.Context, key int) (int, error) {
		_, query := tr.tracer.Start(ctx, "query")
		query.End()
		return key, nil
	}})
	unsampled := trace.NewSpanContext(trace.SpanContextConfig{TraceID: trace.TraceID{1}, SpanID: trace.SpanID{1}})
	if _, err := c.Load(trace.ContextWithSpanContext(t.Context(), unsampled), 1); err != nil {
		t.Fatal(err)
	}
	if got := tr.spans.Started(); len(got) > 0 {
		t.Errorf("got %d recorded spans, want none", len(got))
	}
}
