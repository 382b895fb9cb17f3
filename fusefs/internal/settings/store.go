package settings

import (
	"errors"
	"io/fs"
	"maps"
	"path/filepath"
	"strings"
	"sync"
	"time"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"mqfs/backend"
	"mqfs/internal/journal"
	"mqfs/internal/vfs"
)

// Default is the text that takes a setting back to the mount's flag.
const Default = "default"

// row is what has been set in one scope. It keeps the settings of a later release too.
type row struct {
	Epoch backend.Epoch     `json:"epoch"`
	Texts map[string]string `json:"texts"`
}

func (s Scope) key() string { return s.Group + "/" + s.Topic }

// entry is a row with its meaning.
type entry struct {
	row
	values *Values
}

// Store has the settings of one mount. Its methods may run concurrently.
type Store struct {
	defaults *Values
	disk     backend.FS // nil if there is no state directory
	path     string
	readOnly bool

	appendMu sync.Mutex          // taken before writeMu
	writeMu  sync.Mutex          // taken before mu, so that readers do not wait for the disk
	table    *journal.Table[row] // nil until something is set, so that most stores have no such file

	mu      sync.RWMutex
	entries map[string]entry
	loaded  vfs.Info // the file that a read-only store has read, once it is too old to change unnoticed
}

// Open reads the settings in a state directory, which may be nil. A read-only store follows those of the writer.
func Open(state *backend.State, readOnly bool, defaults Values) (*Store, error) {
	s := &Store{defaults: &defaults, readOnly: readOnly, entries: map[string]entry{}}
	if state == nil {
		return s, nil
	}
	s.disk, s.path = state.Spare, filepath.Join(state.Dir, "settings.journal")
	if s.disk == nil {
		s.disk = state.FS
	}
	if _, err := s.disk.Stat(s.path); readOnly || errors.Is(err, fs.ErrNotExist) {
		return s, nil
	}
	if err := s.openTable(); err != nil {
		return nil, err
	}
	for key, r := range s.table.All() {
		s.entries[key] = s.interpret(r)
	}
	return s, nil
}

func (s *Store) openTable() (err error) {
	if s.table == nil {
		s.table, err = journal.Open[row](s.disk, s.path)
	}
	return err
}

func (s *Store) interpret(r row) entry {
	values := *s.defaults
	for name, text := range r.Texts {
		changed := values
		if setting, known := find(name); known && setting.parse(text, &changed) == nil {
			values = changed
		}
	}
	return entry{r, &values}
}

// follow reads the writer's file again if it may have changed.
func (s *Store) follow() {
	file, err := s.disk.Stat(s.path)
	s.mu.Lock()
	defer s.mu.Unlock()
	if err != nil || file == s.loaded {
		return
	}
	rows, _, err := journal.Load[row](s.disk, s.path)
	if err != nil { // the last reading stands
		return
	}
	clear(s.entries)
	for key, r := range rows {
		s.entries[key] = s.interpret(r)
	}
	if time.Since(file.ModTime) > time.Second {
		s.loaded = file
	}
}

func (s *Store) entry(scope Scope) entry {
	if s.readOnly && s.disk != nil {
		s.follow()
	}
	s.mu.RLock()
	defer s.mu.RUnlock()
	if e, ok := s.entries[scope.key()]; ok && (e.Epoch == scope.Epoch || s.readOnly) { // only the writer knows its epochs
		return e
	}
	return entry{row{Epoch: scope.Epoch}, s.defaults}
}

// Values returns the settings in force, which the caller must not change. It takes no lock that waits for the disk.
func (s *Store) Values(scope Scope) *Values { return s.entry(scope).values }

// Text returns the value in force of one of the Names, as a line that Set takes.
func (s *Store) Text(scope Scope, name string) string {
	setting, _ := find(name)
	return setting.format(s.Values(scope)) + "\n"
}

// Saved returns the text with which Set would restore a setting, which is Default if it follows the flags.
func (s *Store) Saved(scope Scope, name string) string {
	if text, ok := s.entry(scope).Texts[name]; ok {
		return text
	}
	return Default
}

// decode returns the text in a setting's file.
func decode(name string, file []byte) (string, error) {
	decoded, _, _ := transform.Bytes(unicode.BOMOverride(unicode.UTF8.NewDecoder()), file) // it replaces what it cannot decode
	text := trim(string(decoded))
	if strings.ContainsRune(text, utf8.RuneError) || strings.ContainsRune(text, 0) {
		return "", backend.Errorf(backend.ErrInvalid, "the value of %s is not UTF-8 text", name)
	}
	return text, nil
}

// invalid returns nil without a cause.
func invalid(name, text string, cause error) error {
	if cause == nil {
		return nil
	}
	return backend.Errorf(backend.ErrInvalid, "%.80q is no value for %s: %w", text, name, cause)
}

// Check returns the backend.ErrInvalid that Set would for a value by itself.
func (*Store) Check(name string, file []byte) error {
	text, err := decode(name, file)
	if err != nil || isWord(text, Default) {
		return err
	}
	setting, _ := find(name)
	return invalid(name, text, setting.parse(text, new(Values)))
}

// Set gives one of the Names the value in a file's bytes, or returns backend.ErrInvalid. It is durable after Sync.
func (s *Store) Set(scope Scope, name string, file []byte) error {
	text, err := decode(name, file)
	if err != nil {
		return err
	}
	s.writeMu.Lock()
	defer s.writeMu.Unlock()
	old := s.entry(scope)
	r := row{scope.Epoch, map[string]string{}}
	maps.Copy(r.Texts, old.Texts)
	setting, _ := find(name)
	if isWord(text, Default) {
		delete(r.Texts, name)
	} else {
		r.Texts[name], err = text, setting.parse(text, new(Values))
	}
	e := s.interpret(r)
	if err == nil {
		err = e.values.check()
	}
	if err != nil {
		return invalid(name, text, err)
	}
	if maps.Equal(r.Texts, old.Texts) {
		return nil
	}
	return s.replace(scope.key(), e)
}

// LockAppends is for a caller who sets a value that it has made from the present Text.
func (s *Store) LockAppends() (unlock func()) {
	s.appendMu.Lock()
	return s.appendMu.Unlock
}

// trim cuts the white space around a text, but not a space that a backslash keeps.
func trim(text string) string {
	words := word.FindAllStringIndex(text, -1)
	if words == nil {
		return ""
	}
	return text[words[0][0]:words[len(words)-1][1]]
}

// replace needs writeMu.
func (s *Store) replace(key string, e entry) error {
	err := s.openTable()
	switch {
	case err != nil:
	case len(e.Texts) == 0:
		err = s.table.Delete(key)
	default:
		err = s.table.Put(key, e.row)
	}
	if err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.entries[key] = e; len(e.Texts) == 0 {
		delete(s.entries, key)
	}
	return nil
}

// Forget durably drops the settings of the scopes that match, whatever their epochs.
func (s *Store) Forget(matches func(Scope) bool) error {
	s.writeMu.Lock()
	defer s.writeMu.Unlock()
	if s.table == nil {
		return nil
	}
	for key, r := range s.table.All() {
		if group, topic, _ := strings.Cut(key, "/"); matches(Scope{group, topic, r.Epoch}) {
			if err := s.replace(key, entry{}); err != nil {
				return err
			}
		}
	}
	return s.table.Sync()
}

// Sync makes all that has been set durable.
func (s *Store) Sync() error {
	s.writeMu.Lock()
	table := s.table
	s.writeMu.Unlock()
	if table == nil {
		return nil
	}
	return table.Sync()
}

// Close syncs the settings. No other call may be under way.
func (s *Store) Close() error {
	if s.table == nil {
		return nil
	}
	return s.table.Close()
}
