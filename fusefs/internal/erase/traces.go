package erase

import (
	"slices"
	"strings"

	"mqfs/layout"
)

const (
	// A text shorter than minWord would be found in sentences that have nothing to do with it.
	minWord = 4
	// maxWord is less than a cause quotes of a text, or a pending name has of a key.
	maxWord = 64
)

// traces are what may show of a message elsewhere.
type traces struct {
	draftIDs []string
	keys     []string
	words    []string // the starts of its keys, its properties and a short body
}

// unescape undoes the differences between a key as it is stored and its names.
var unescape = strings.NewReplacer("%2F", "/", "%2f", "/", "%20", " ").Replace

func tracesOf(r layout.Record) (t traces) {
	add := func(text []byte) {
		if word := strings.TrimSpace(unescape(string(text))); len(word) >= minWord {
			t.words = append(t.words, strings.Clone(word[:min(len(word), maxWord)]))
		}
	}
	for key := range r.Properties().Keys() {
		t.keys = append(t.keys, unescape(string(key)))
		add(key)
	}
	for name, value := range r.Properties().All() {
		switch string(name) {
		case layout.PropUniqueKey: // a JSON line may have its own, besides its draft's
			t.draftIDs = append(t.draftIDs, string(value))
		case layout.PropKeys, layout.PropRetryTopic, layout.PropRealTopic:
		default:
			add(value)
		}
	}
	body := r.StoredBody()
	add(body[:min(len(body), 3*maxWord)])
	return t
}

// showIn reports whether a row of errors may tell of the message.
func (t traces) showIn(path, cause string) bool {
	path, cause = unescape(path), unescape(cause)
	return slices.ContainsFunc(t.words, func(w string) bool { return strings.Contains(path, w) || strings.Contains(cause, w) }) ||
		slices.ContainsFunc(t.keys, func(k string) bool { return strings.HasSuffix(path, "/"+k) || strings.HasSuffix(path, "-"+k) })
}
