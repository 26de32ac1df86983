package main

import (
	"strings"
	"testing"

	"github.com/bestby-go/bestby/aside"
	"github.com/bestby-go/bestby/backend/dial"
	"github.com/bestby-go/bestby/examples/ent/ent"
	"github.com/bestby-go/bestby/examples/internal/programtest"
	"github.com/bestby-go/bestby/ttl"
)

func TestEntRecognizesAnAbsenceOnAMissAndOnAHit(t *testing.T) {
	programtest.WantOutput(t, run, `user 1: Ada, hits: 0
user 1: Ada, hits: 1
user 2: not found, hits: 1
user 2: not found, hits: 2
`)
}

func TestAnEntityIsRefusedWithOneComplaint(t *testing.T) {
	b, err := dial.Open("memory:")
	if err != nil {
		t.Fatal(err)
	}
	defer b.Close()
	type page struct{ Users []*ent.User }
	_, alone := aside.NewCache(b, aside.CacheOptions[int, *ent.User]{Name: "user", TTL: ttl.Hot()})
	_, asJSON := aside.NewCache(b, aside.CacheOptions[int, ent.User]{Name: "user", TTL: ttl.Hot(), Codec: aside.JSON[ent.User]()})
	_, nested := aside.NewCache(b, aside.CacheOptions[int, page]{Name: "page", TTL: ttl.Hot()})
	for _, err := range []error{alone, asJSON, nested} {
		if err == nil || strings.Count(err.Error(), "\n") != 1 || !strings.Contains(err.Error(), "a struct of your own") {
			t.Errorf("got %v, want one complaint that suggests a struct of your own", err)
		}
	}
}
