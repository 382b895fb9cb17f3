import java.io.BufferedInputStream;
import java.io.FileInputStream;
import java.io.InputStream;
import java.net.InetSocketAddress;
import java.nio.ByteBuffer;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Arrays;
import java.util.HashMap;
import java.util.concurrent.ConcurrentHashMap;
import java.util.function.Consumer;
import java.util.zip.CRC32;
import org.apache.rocketmq.common.BrokerConfig;
import org.apache.rocketmq.common.message.MessageAccessor;
import org.apache.rocketmq.common.message.MessageDecoder;
import org.apache.rocketmq.common.message.MessageExtBrokerInner;
import org.apache.rocketmq.store.DefaultMessageStore;
import org.apache.rocketmq.store.GetMessageResult;
import org.apache.rocketmq.store.PutMessageResult;
import org.apache.rocketmq.store.config.FlushDiskType;
import org.apache.rocketmq.store.config.MessageStoreConfig;
import org.apache.rocketmq.store.stats.BrokerStatsManager;

/**
 * Drives RocketMQ 5's store in this process, with async flush. Each mode prints a report and waits to be killed.
 *
 * <pre>
 * put   STORE LINES SIZE KEYED clean|killed  warm up, then time the puts of a file's lines of SIZE bytes
 * fill  STORE COUNT SIZE KEYED clean|killed  put as many messages
 * read  STORE                                warm up, then time copying out all bodies
 * start STORE clean|killed                   time the start on an existing store
 * </pre>
 */
public final class Embedded {
    private static final String TOPIC = "bench";
    private static final InetSocketAddress HOST = new InetSocketAddress("127.0.0.1", 10911);
    private static final int WARM_UP_BYTES = 300_000_000, READ_BATCH = 1024;
    private static final int BODY_SIZE_AT = 84; // in a record with IPv4 hosts

    private final DefaultMessageStore store;
    private long next;

    public static void main(String[] args) {
        try {
            System.out.println(switch (args[0]) {
                case "put" -> putFile(args[1], Path.of(args[2]), Integer.parseInt(args[3]), Boolean.parseBoolean(args[4]), args[5]);
                case "read" -> read(args[1]);
                case "fill" -> fill(args[1], Long.parseLong(args[2]), Integer.parseInt(args[3]), Boolean.parseBoolean(args[4]), args[5]);
                case "start" -> start(args[1], args[2]);
                default -> throw new IllegalArgumentException("there is no mode " + args[0]);
            });
            Thread.currentThread().join();
        } catch (Throwable e) {
            e.printStackTrace();
            Runtime.getRuntime().halt(1);
        }
    }

    private static String putFile(String dir, Path lines, int size, boolean keyed, String ending) throws Exception {
        long count = Files.size(lines) / (size + 1);
        Embedded scratch = new Embedded(System.getProperty("java.io.tmpdir") + "/warm-up");
        scratch.putLines(lines, Math.min(count, WARM_UP_BYTES / (size + 200)), size, keyed);
        scratch.store.shutdown();
        new ProcessBuilder("sync").start().waitFor();

        Embedded e = new Embedded(dir);
        warmMemory(Path.of(dir, "filler"), count * (size + 140));
        long began = System.nanoTime();
        e.putLines(lines, count, size, keyed);
        long took = System.nanoTime() - began;
        if (keyed && e.store.queryMessage(TOPIC, key(count - 1), 1, 0, Long.MAX_VALUE).getMessageBufferList().isEmpty()) {
            throw new IllegalStateException("the last key is not in the Index");
        }
        return e.report(took, e.checksum(), ending);
    }

    /** Does what warmMemory in disk.go does for the other sides. */
    private static void warmMemory(Path file, long bytes) throws Exception {
        new ProcessBuilder("dd", "if=/dev/zero", "of=" + file, "bs=1M", "count=" + bytes, "iflag=count_bytes", "status=none").start().waitFor();
        Files.delete(file);
    }

    private static String read(String dir) throws Exception {
        Embedded e = new Embedded(dir);
        long checksum = e.checksum();
        long expected = e.copyOut(chunk -> { }); // a second pass of warm-up
        long began = System.nanoTime();
        long bytes = e.copyOut(chunk -> { });
        long took = System.nanoTime() - began;
        if (bytes != expected) {
            throw new IllegalStateException("the timed read gave " + bytes + " bytes of " + expected);
        }
        return e.report(took, checksum, "clean");
    }

    private static String fill(String dir, long count, int size, boolean keyed, String ending) throws Exception {
        Embedded e = new Embedded(dir);
        byte[] body = new byte[size];
        Arrays.fill(body, (byte) '.');
        long began = System.nanoTime();
        for (long i = 0; i < count; i++) {
            e.put(body, keyed);
        }
        e.awaitDispatch();
        return e.report(System.nanoTime() - began, 0, ending);
    }

    private static String start(String dir, String ending) throws Exception {
        long began = System.nanoTime();
        Embedded e = new Embedded(dir);
        e.awaitDispatch();
        return e.report(System.nanoTime() - began, 0, ending);
    }

    private Embedded(String dir) throws Exception {
        MessageStoreConfig config = new MessageStoreConfig();
        config.setStorePathRootDir(dir);
        config.setFlushDiskType(FlushDiskType.ASYNC_FLUSH);
        config.setHaListenPort(0);
        config.setCleanFileForciblyEnable(false);
        config.setOsPageCacheBusyTimeOutMills(600_000);
        // The default limits suit replies over a network, and would slow a reader in the same process.
        config.setMaxTransferCountOnMessageInMemory(READ_BATCH);
        config.setMaxTransferBytesOnMessageInMemory(4 << 20);
        // By default each queue entry costs a system call, and the queues fall far behind the log.
        config.setPutConsumeQueueDataByFileChannel(false);
        store = new DefaultMessageStore(config, new BrokerStatsManager("DefaultCluster", false),
            (a, b, c, d, e, f, g) -> { }, new BrokerConfig(), new ConcurrentHashMap<>());
        if (!store.load()) {
            throw new IllegalStateException("cannot load " + dir);
        }
        store.start();
    }

    /** Returns once every message can be read, as it can when a write to mqfs returns. */
    private void putLines(Path lines, long count, int size, boolean keyed) throws Exception {
        try (InputStream in = new BufferedInputStream(new FileInputStream(lines.toFile()), 128 << 10)) {
            byte[] body = new byte[size];
            for (long i = 0; i < count; i++) {
                in.readNBytes(body, 0, size);
                in.read();
                put(body, keyed);
            }
        }
        awaitDispatch();
    }

    private static String key(long number) {
        return "key-" + number;
    }

    private void put(byte[] body, boolean keyed) {
        MessageExtBrokerInner message = new MessageExtBrokerInner();
        message.setTopic(TOPIC);
        MessageAccessor.setProperties(message, new HashMap<>());
        if (keyed) {
            message.setKeys(key(next++));
        }
        message.setPropertiesString(MessageDecoder.messageProperties2String(message.getProperties()));
        message.setBody(body);
        message.setBornHost(HOST);
        message.setStoreHost(HOST);
        PutMessageResult result = store.putMessage(message);
        if (!result.isOk()) {
            throw new IllegalStateException(result.toString());
        }
    }

    private void awaitDispatch() throws InterruptedException {
        while (store.dispatchBehindBytes() > 0) {
            Thread.sleep(1);
        }
    }

    /** Copies the bodies as lines into a buffer like cat's, decoding and verifying nothing, and counts the bytes. */
    private long copyOut(Consumer<ByteBuffer> sink) throws Exception {
        byte[] chunk = new byte[128 << 10];
        long total = 0;
        int used = 0;
        for (long offset = 0, end = store.getMaxOffsetInQueue(TOPIC, 0); offset < end; ) {
            GetMessageResult batch = store.getMessage("reader", TOPIC, 0, offset, READ_BATCH, null);
            if (batch.getMessageCount() == 0) {
                throw new IllegalStateException("at offset " + offset + ": " + batch);
            }
            for (ByteBuffer record : batch.getMessageBufferList()) {
                int size = record.getInt(BODY_SIZE_AT);
                if (used + size >= chunk.length) {
                    sink.accept(ByteBuffer.wrap(chunk, 0, used));
                    used = 0;
                }
                record.get(BODY_SIZE_AT + 4, chunk, used, size);
                used += size;
                chunk[used++] = '\n';
                total += size + 1;
            }
            offset = batch.getNextBeginOffset();
            batch.release();
        }
        sink.accept(ByteBuffer.wrap(chunk, 0, used));
        return total;
    }

    private long checksum() throws Exception {
        CRC32 sum = new CRC32();
        copyOut(sum::update);
        return sum.getValue();
    }

    private String report(long nanos, long checksum, String ending) {
        long messages = store.getConsumeQueueTable().values().stream()
            .flatMap(topic -> topic.values().stream()).mapToLong(queue -> queue.getMaxOffsetInQueue()).sum();
        String report = "report {\"Seconds\":%s,\"Messages\":%s,\"LogBytes\":%s,\"Checksum\":%s}"
            .formatted(nanos / 1e9, messages, store.getMaxPhyOffset(), checksum);
        if (ending.equals("clean")) {
            store.shutdown();
        }
        return report;
    }
}
