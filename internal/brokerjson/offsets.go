package brokerjson

import (
	"errors"
	"io/fs"
	"path/filepath"
	"strings"
	"time"

	"github.com/go-json-experiment/json"

	"mqfs/internal/vfs"
)

// OffsetsFile is the name of the file that holds the consumer groups' offsets.
const OffsetsFile = "consumerOffset.json"

// LightOffsetsFile takes its place, for all groups, in a broker that has light queues turned on.
const LightOffsetsFile = "lmqConsumerOffset.json"

const (
	offsetsField = "offsetTable"
	groupsField  = "subscriptionGroupTable"
)

var (
	offsetsFile = configFile[*Offsets]{name: OffsetsFile, decode: decodeOffsets}
	lightFile   = configFile[*Offsets]{name: LightOffsetsFile, decode: decodeLightOffsets}
	groupsFile  = configFile[object]{name: "subscriptionGroup.json", decode: func(top object) (object, error) { return top, nil }}
)

// Subscriber names a group and one topic that it consumes.
type Subscriber struct{ Group, Topic string }

// Offsets is consumerOffset.json.
type Offsets struct {
	// Table gives, by queue id, the next offset to read.
	Table map[Subscriber]map[int32]int64
	// Ours is set if mqfs wrote the file and no broker has saved it since.
	Ours bool
}

// LoadOffsets reads consumerOffset.json, or its backup if it is missing or cannot be parsed.
// The error matches fs.ErrNotExist if there is neither.
func LoadOffsets(disk vfs.FS, configDir string) (*Offsets, error) {
	return offsetsFile.load(disk, configDir)
}

// LoadAllOffsets is LoadOffsets for whichever of consumerOffset.json and lmqConsumerOffset.json was saved last.
func LoadAllOffsets(disk vfs.FS, configDir string) (*Offsets, error) {
	plain, _ := disk.Stat(filepath.Join(configDir, OffsetsFile)) // one that is missing is the older
	if light, err := disk.Stat(filepath.Join(configDir, LightOffsetsFile)); err == nil && !light.ModTime.Before(plain.ModTime) {
		return lightFile.load(disk, configDir)
	}
	return LoadOffsets(disk, configDir)
}

func decodeLightOffsets(top object) (*Offsets, error) {
	var light map[string]int64
	o, err := decodeOffsets(top)
	if err == nil {
		err = top.require("lmqOffsetTable", &light)
	}
	for key, offset := range light {
		if at := strings.LastIndexByte(key, '@'); at >= 0 && err == nil { // a light queue's name may have one too
			o.Table[Subscriber{Group: key[at+1:], Topic: key[:at]}] = map[int32]int64{0: offset}
		}
	}
	return o, err
}

func decodeOffsets(top object) (*Offsets, error) {
	var table map[string]map[int32]int64
	if err := top.require(offsetsField, &table); err != nil {
		return nil, err
	}
	o := &Offsets{Table: make(map[Subscriber]map[int32]int64, len(table)), Ours: top[markerField] != nil}
	for key, offsets := range table {
		if topic, group, ok := strings.Cut(key, "@"); ok {
			o.Table[Subscriber{Group: group, Topic: topic}] = offsets
		}
	}
	return o, nil
}

// Save atomically writes the table. A broker derives the file's other fields from it.
func (o *Offsets) Save(disk vfs.FS, configDir string, now time.Time) error {
	table := make(map[string]map[int32]int64, len(o.Table))
	for s, offsets := range o.Table {
		table[s.Topic+"@"+s.Group] = offsets
	}
	top := object{}
	if err := top.set(offsetsField, table); err != nil {
		return err
	}
	return offsetsFile.save(disk, configDir, top, now)
}

// ForgetGroups takes groups out of subscriptionGroup.json and its backup, if a broker has listed them there.
func ForgetGroups(disk vfs.FS, configDir string, groups []string, now time.Time) error {
	top, err := groupsFile.load(disk, configDir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	var table object
	if err != nil || json.Unmarshal(top[groupsField], &table) != nil {
		return err
	}
	listed := len(table)
	for _, group := range groups {
		delete(table, group)
	}
	if len(table) == listed {
		return nil
	}
	if err := top.set(groupsField, table); err != nil {
		return err
	}
	// The second save replaces the backup, which the first has filled with the old text.
	return errors.Join(groupsFile.save(disk, configDir, top, now), groupsFile.save(disk, configDir, top, now))
}
