import java.net.InetSocketAddress;
import java.util.Arrays;
import org.apache.rocketmq.common.BrokerConfig;
import org.apache.rocketmq.common.message.MessageDecoder;
import org.apache.rocketmq.store.DefaultMessageStore;
import org.apache.rocketmq.store.MessageExtBrokerInner;
import org.apache.rocketmq.store.PutMessageResult;
import org.apache.rocketmq.store.config.MessageStoreConfig;
import org.apache.rocketmq.store.stats.BrokerStatsManager;

/** Writes keyed messages with version 4's own store, many times faster than a broker takes them from a client. */
public final class FillStore {
    /** The arguments are a directory, a number of messages and their size. They go round 5 topics of 8 queues. */
    public static void main(String[] args) throws Exception {
        MessageStoreConfig config = new MessageStoreConfig();
        config.setStorePathRootDir(args[0]);
        config.setStorePathCommitLog(args[0] + "/commitlog");
        config.setCleanFileForciblyEnable(false);
        config.setOsPageCacheBusyTimeOutMills(600_000);
        DefaultMessageStore store = new DefaultMessageStore(
            config, new BrokerStatsManager("DefaultCluster", false), (a, b, c, d, e, f, g) -> { }, new BrokerConfig());
        if (!store.load()) {
            throw new IllegalStateException("cannot load " + args[0]);
        }
        store.start();
        byte[] body = new byte[Integer.parseInt(args[2])];
        Arrays.fill(body, (byte) '.');
        InetSocketAddress host = new InetSocketAddress("127.0.0.1", 10911);
        for (int i = 0, count = Integer.parseInt(args[1]); i < count; i++) {
            MessageExtBrokerInner message = new MessageExtBrokerInner();
            message.setTopic("orders-" + i % 5);
            message.setQueueId(i % 8);
            message.setKeys("order-" + i);
            message.setPropertiesString(MessageDecoder.messageProperties2String(message.getProperties()));
            message.setBody(body);
            message.setBornHost(host);
            message.setStoreHost(host);
            PutMessageResult result = store.putMessage(message);
            if (!result.isOk()) {
                System.err.println(result);
                Runtime.getRuntime().halt(1);
            }
        }
        while (store.dispatchBehindBytes() > 0) {
            Thread.sleep(10);
        }
        store.shutdown();
        System.exit(0);
    }
}
