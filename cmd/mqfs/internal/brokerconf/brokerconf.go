// Package brokerconf reads a RocketMQ broker.conf, as a broker that was started with it would.
package brokerconf

import (
	"cmp"
	"fmt"
	"net/netip"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/magiconair/properties"

	"mqfs/cmd/mqfs/internal/files"
	"mqfs/engine"
)

// DefaultStore is where a broker keeps its store unless told otherwise, and so where mqfs does.
const DefaultStore = "~/store"

// Conf is what a broker.conf asks for. What the file leaves out has RocketMQ's default.
type Conf struct {
	Store    string
	LogDirs  []string // nil if the log is the store's commitlog/
	Host     netip.AddrPort
	Async    bool
	Queues   int
	Settings engine.Settings // complete, so that none that the store remembers shows through
	// Unwritable is the line of the file, if any, that rules out writing the store.
	Unwritable string
	// OtherLayout means that the broker's files are not laid out as mqfs would, so that it must not create the store either.
	OtherLayout bool
	// Notes tell the user of keys that were ignored, or not taken at their word.
	Notes []string
}

// aliases are other spellings of keys that are in common use.
var aliases = map[string]string{
	"filereservetime":        "filereservedtime",
	"enabledledgercommitlog": "enabledlegercommitlog",
}

// clusterKeys place a broker in its cluster. Nearly every file has them, so they are ignored without a note.
var clusterKeys = []string{
	"brokerclustername", "brokername", "brokerid", "brokerrole", "brokerip2", "namesrvaddr",
	"dlegergroup", "dlegerpeers", "dlegerselfid",
}

var keyPattern = regexp.MustCompile(`^[A-Za-z][\w.-]*$`)

// Read reads a broker.conf. Its errors name the file.
func Read(texts files.Texts, path string) (Conf, error) {
	var props *properties.Properties
	text, _, err := texts.Read(path)
	if err == nil {
		props, err = (&properties.Loader{Encoding: properties.UTF8, DisableExpansion: true}).LoadBytes(text)
	}
	if err != nil {
		return Conf{}, fmt.Errorf("cannot read --config %s: %w", path, err)
	}
	r := newReader()
	if err := r.read(props); err != nil {
		return Conf{}, fmt.Errorf("%s: %w", path, err)
	}
	return r.Conf, nil
}

// reader is a Conf as far as it has been read.
type reader struct {
	Conf
	line            string // the key=value being read, for notes
	readOnlyLogDirs []string
	ledgerDirs      []string
	ledger          bool
	forceClean      bool
}

// newReader starts from RocketMQ's defaults.
func newReader() *reader {
	s := engine.DefaultSettings()
	s.MaxMessageSize, s.Retention, s.DeleteWhen, s.ForceCleanRatio = 4<<20, 72*time.Hour, []int{4}, 85
	conf := Conf{Store: DefaultStore, Host: netip.MustParseAddrPort("127.0.0.1:10911"), Async: true, Queues: 8, Settings: s}
	return &reader{Conf: conf, forceClean: true}
}

func (r *reader) read(props *properties.Properties) error {
	type entry struct{ key, value string }
	keys, seen := r.keys(), map[string]entry{}
	var unused []string
	for _, spelt := range props.Keys() {
		key, value := strings.TrimSpace(spelt), strings.TrimSpace(props.GetString(spelt, ""))
		// The wrong file must not pass for an empty one, whose defaults delete messages.
		if !keyPattern.MatchString(key) {
			return fmt.Errorf("%.40q is not the name of a setting; write key=value lines, in UTF-8", key)
		}
		name := strings.ToLower(key)
		name = cmp.Or(aliases[name], name)
		earlier, repeated := seen[name]
		seen[name], r.line = entry{key, value}, key+"="+value
		switch set, known := keys[name]; {
		case !known:
			if !repeated && !slices.Contains(clusterKeys, name) {
				unused = append(unused, key)
			}
		case repeated && !strings.EqualFold(earlier.value, value):
			return fmt.Errorf("%s=%q contradicts %s=%q; keep one", key, value, earlier.key, earlier.value)
		default:
			if err := cmp.Or(set(value), validateEach(r.Settings)); err != nil {
				return fmt.Errorf("%s=%q: %w", key, value, err)
			}
		}
	}
	if len(unused) > 0 {
		r.Notes = append(r.Notes, "mqfs has no use for "+strings.Join(unused, ", "))
	}
	return r.finish()
}

// validateEach validates the settings, but the Index's two sizes separately, as the other may be on a later line.
func validateEach(s engine.Settings) error {
	slots, entries := s, s
	slots.IndexEntries, entries.IndexSlots = 2, 1 // the least that each may be
	return cmp.Or(slots.Validate(), entries.Validate())
}

// finish decides what depends on more than one key.
func (r *reader) finish() error {
	if !r.forceClean {
		r.Settings.ForceCleanRatio = 0
	}
	usual := filepath.Join(r.Store, "commitlog")
	if len(r.LogDirs) == 0 {
		r.LogDirs = []string{usual}
	}
	// A Windows path has backslashes, which the file's syntax drops unless they are doubled.
	if dir := r.LogDirs[0]; !filepath.IsAbs(dir) && (dir == r.Store+`\commitlog` || dir == r.Store+"commitlog") {
		r.LogDirs[0] = usual
	}
	if r.ledger {
		r.readOnlyLogDirs = append(r.readOnlyLogDirs, r.ledgerDirs...)
	}
	for _, dir := range r.readOnlyLogDirs {
		if !slices.Contains(r.LogDirs, dir) {
			r.LogDirs = append(r.LogDirs, dir)
		}
	}
	// A log in the usual place follows --store, so that a copy of a store never uses the original's log.
	if slices.Equal(r.LogDirs, []string{usual}) {
		r.LogDirs = nil
	}
	if err := r.Settings.Validate(); err != nil {
		return fmt.Errorf("maxHashSlotNum and maxIndexNum: %w", err) // validateEach has passed the rest
	}
	return nil
}
