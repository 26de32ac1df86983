package asideotel

import (
	"context"
	"slices"

	"go.opentelemetry.io/otel/trace"

	"github.com/bestby-go/bestby/aside"
)

var _ aside.Linker = (*observer)(nil)

type callersKey struct{}

// callers lists the spans that asked for a load, newest first. A list is never
// changed, so contexts can share it.
type callers struct {
	span    trace.SpanContext
	earlier *callers
}

func callersOf(load context.Context) *callers {
	list, _ := load.Value(callersKey{}).(*callers)
	return list
}

// Link keeps only the span's identity: a web framework may reuse the caller's
// context for another request while the load still runs.
func (o *observer) Link(caller context.Context) func(load context.Context) context.Context {
	span := trace.SpanContextFromContext(caller)
	if !span.IsValid() {
		return nil
	}
	return func(load context.Context) context.Context {
		return context.WithValue(load, callersKey{}, &callers{span: span, earlier: callersOf(load)})
	}
}

// takeLinks returns one link for each span that asked for the load, oldest first.
// The returned context lists none, so that a load inside the loader does not
// repeat them.
func takeLinks(load context.Context) (context.Context, []trace.Link) {
	newest := callersOf(load)
	if newest == nil {
		return load, nil
	}
	var links []trace.Link
	linked := map[trace.SpanID]bool{}
	for caller := newest; caller != nil; caller = caller.earlier {
		if id := caller.span.SpanID(); !linked[id] {
			linked[id] = true
			links = append(links, trace.Link{SpanContext: caller.span})
		}
	}
	slices.Reverse(links)
	return context.WithValue(load, callersKey{}, (*callers)(nil)), links
}

// followUnsampled keeps a load from starting a sampled trace for callers that were not
// sampled. A sampler decides afresh for a span without a parent, so this gives it one.
func followUnsampled(load context.Context, links []trace.Link) context.Context {
	if len(links) == 0 || slices.ContainsFunc(links, func(l trace.Link) bool { return l.SpanContext.IsSampled() }) {
		return load
	}
	return trace.ContextWithSpanContext(load, links[0].SpanContext)
}
