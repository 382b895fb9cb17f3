// Package settings keeps what the owner has set for single topics and subscriptions.
//
// A setting is a line of text. Only those that have been set are stored; the others follow the mount's flags.
package settings

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"mqfs/backend"
	"mqfs/internal/age"
)

// MaxQuiet is the longest rest of a file in an inbox.
const MaxQuiet = 24 * time.Hour

// A Scope is a topic or, with a Group, a subscription to it.
type Scope struct {
	Group, Topic string
	Epoch        backend.Epoch
}

// Values are the settings in force in one scope. Nobody may change their slices.
type Values struct {
	// Quiet is how long a closed file rests in the topic's inboxes before it is published.
	Quiet time.Duration
	// Hold has patterns of names that stay in an inbox until they are renamed, besides those that always do.
	Hold []string
	// Marker, if set, holds each file in an inbox until its name appears with this suffix.
	Marker string

	// These say which moves in a subscription's outbox acknowledge a message, and which make it a dead letter.
	DoneFolders, DoneSuffixes, FailedFolders []string

	// These say what becomes of a message that a subscription's worker does not finish.
	ClaimTimeout time.Duration
	MaxAttempts  int
	RetryDelays  []time.Duration // one for each attempt, of which the last repeats
	CountReads   bool            // a reader of consume or follow that closes uses an attempt

	// Tags, as they are stored and in order, are those of the only messages that a subscription gets. With none it gets all.
	Tags []string
}

// Defaults returns the values of a mount with these flags, but for those of claims.
func Defaults(hold []string, marker string) Values {
	return Values{
		Hold: hold, Marker: marker,
		DoneFolders:   []string{".camel", "done", "processed", "archive", "backup"},
		DoneSuffixes:  []string{".done", ".processed", ".ok", ".bak"},
		FailedFolders: []string{".error", "error", "failed"},
	}
}

// A setting converts between one of the Values and its text.
type setting struct {
	name           string
	ofSubscription bool
	parse          func(text string, into *Values) error
	format         func(*Values) string
}

var all = []setting{
	{name: "quiet", parse: parseQuiet, format: func(v *Values) string { return age.Format(v.Quiet) }},
	{name: "hold", parse: parseHold, format: func(v *Values) string { return joinPatterns(v.Hold) }},
	{name: "marker", parse: parseMarker, format: func(v *Values) string { return joinWords([]string{v.Marker}) }},
	{name: "claim-timeout", ofSubscription: true, parse: parseClaimTimeout, format: func(v *Values) string { return age.Format(v.ClaimTimeout) }},
	{name: MaxAttempts, ofSubscription: true, parse: parseMaxAttempts, format: func(v *Values) string { return strconv.Itoa(v.MaxAttempts) }},
	{name: "retry-delay", ofSubscription: true, parse: parseRetryDelays, format: formatRetryDelays},
	{name: Tags, ofSubscription: true, parse: parseTags, format: formatTags},
	{name: "count-reads", ofSubscription: true, parse: parseCountReads, format: formatCountReads},
	nameList("done-folders", checkFolder, func(v *Values) *[]string { return &v.DoneFolders }),
	nameList("done-suffixes", checkSuffix, func(v *Values) *[]string { return &v.DoneSuffixes }),
	nameList("failed-folders", checkFolder, func(v *Values) *[]string { return &v.FailedFolders }),
}

// Names lists the settings of a topic, or those of a subscription.
func Names(ofSubscription bool) (names []string) {
	for _, s := range all {
		if s.ofSubscription == ofSubscription {
			names = append(names, s.name)
		}
	}
	return names
}

func find(name string) (setting, bool) {
	i := slices.IndexFunc(all, func(s setting) bool { return s.name == name })
	if i < 0 {
		return setting{}, false
	}
	return all[i], true
}

func parseQuiet(text string, into *Values) error {
	d, ok := age.Parse(text)
	if !ok || d < 0 || d > MaxQuiet {
		return fmt.Errorf("give a time from 0 to %s with its unit, such as 500ms, 30s or 5m", age.Format(MaxQuiet))
	}
	into.Quiet = d
	return nil
}

func parseHold(text string, into *Values) (err error) {
	into.Hold, err = splitWords(text, func(word string) (string, error) { return word, CheckHold(word) })
	return err
}

func parseMarker(text string, into *Values) error {
	words, err := splitNames(text, CheckMarker)
	if len(words) > 1 {
		return errors.New("a topic has one marker; give a single ending such as .done, or off")
	}
	into.Marker = strings.Join(words, "")
	return err
}

// nameList describes a subscription's setting that is a list of names, or of their endings.
func nameList(name string, check func(string) error, field func(*Values) *[]string) setting {
	return setting{
		name: name, ofSubscription: true,
		format: func(v *Values) string { return joinWords(*field(v)) },
		parse: func(text string, into *Values) (err error) {
			*field(into), err = splitNames(text, check)
			return err
		},
	}
}

// check refuses values that contradict each other.
func (v *Values) check() error {
	for _, folder := range v.DoneFolders {
		if slices.ContainsFunc(v.FailedFolders, func(other string) bool { return strings.EqualFold(other, folder) }) {
			return fmt.Errorf("%q would be in both done-folders and failed-folders; take it out of the other first", folder)
		}
	}
	return nil
}
