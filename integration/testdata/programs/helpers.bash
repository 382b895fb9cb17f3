# Every bash of these scripts reads this. The mount is mnt, and the consumer group is g.
# A check is one chain of conditions, since "eventually" runs it where set -e has no effect.

. "${BASH_SOURCE%/*}/servers.bash"

# samples DIR makes the files that most tests send.
samples() {
	mkdir -p "$1"
	printf '<invoice>7</invoice>\r\n' > "$1/invoice.xml"
	printf 'no newline' > "$1/Café menu.txt"
	head -c 1500000 /dev/urandom > "$1/scan.bin"
}

# topics NAME... makes topics, with links in/NAME to their inboxes.
topics() {
	local name
	mkdir -p in
	for name; do
		mkdir "mnt/topics/$name"
		ln -s "$PWD/mnt/topics/$name/inbox" "in/$name"
	done
}

# offer DIR NAME... makes topics of the files in DIR, with links out/NAME to their outboxes.
offer() {
	local name
	topics "${@:2}"
	mkdir -p out
	for name in "${@:2}"; do
		mkdir -p "mnt/groups/g/$name"
		ln -s "$PWD/mnt/groups/g/$name/outbox" "out/$name"
		find "$1" -type f -exec cp -t "in/$name/" {} +
	done
}

# keys TOPIC prints each message's key, as the file's name was.
keys() { jq -r '.keys | join(" ") | gsub("%20"; " ")' "mnt/json/topics/$1/messages"; }

# body TOPIC OFFSET prints a message.
body() { cat "mnt/topics/$1/queues/0/at/$2"; }

# no_files DIR checks that DIR has at most folders.
no_files() { local found && found=$(find "$1/" ! -type d) && diff /dev/null <(printf %s "$found"); }

# has TOPIC DIR checks that the topic has one message for each file in DIR, under its path, and no other.
has() {
	local key offset=0
	diff <(keys "$1" | sort) <(find "$2/" -type f -printf '%P\n' | sort) && while read -r key; do
		cmp "$2/$key" "mnt/topics/$1/queues/0/at/$((offset++))" || return
	done < <(keys "$1")
}

# stored DIR TOPIC... checks that each topic has the files of DIR, and that nothing more waits in its inbox.
stored() {
	local name
	for name in "${@:2}"; do
		has "$name" "$1" && no_files "mnt/topics/$name/inbox" || { echo "in the topic $name" >&2 && return 1; }
	done
}

# lag TOPIC prints how many messages the group has not acknowledged.
lag() { cat "mnt/groups/g/$1/lag"; }

# drained TOPIC... checks that all is acknowledged, and that the consumer has left no file.
drained() {
	local name
	for name; do
		[[ $(lag "$name") == 0 ]] && no_files "mnt/groups/g/$name/outbox" || { echo "in the topic $name" >&2 && return 1; }
	done
}

# settle TOPIC waits until no file is left in the inbox.
settle() { until no_files "mnt/topics/$1/inbox" > /dev/null; do sleep 0.1; done; }

# rest TOPIC makes its files rest until "release TOPIC", which keeps a test of the quiet setting free of timing.
rest() { echo 1h > "mnt/topics/$1/settings/quiet"; }
release() { echo 0 > "mnt/topics/$1/settings/quiet" && settle "$1"; }

# shipping CODE runs the log shipper of the file "ship" for as long as CODE takes, and expects it to end well.
shipping() {
	bash ship &
	trap "kill -9 $!" EXIT
	eval "$1"
	trap - EXIT
	kill $!
	wait $!
}

# shipped LINE waits for a line to have been shipped.
shipped() { until grep -qsx "$1" shipped; do sleep 0.1; done; }
