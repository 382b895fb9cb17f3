import com.google.gson.Gson;
import com.google.gson.GsonBuilder;
import com.google.gson.JsonDeserializer;
import com.google.gson.JsonPrimitive;
import com.google.gson.JsonSerializer;
import java.io.BufferedReader;
import java.io.ByteArrayOutputStream;
import java.io.InputStreamReader;
import java.io.PrintStream;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Base64;
import java.util.List;
import java.util.Properties;
import org.apache.rocketmq.acl.common.AclUtils;
import org.apache.rocketmq.namesrv.NamesrvStartup;
import org.apache.rocketmq.remoting.RPCHook;
import org.apache.rocketmq.tools.command.MQAdminStartup;

/** Answers each line of JSON on standard input with one on standard output, so that one JVM serves many calls. */
public final class Driver {
    /** Exactly one field is set. */
    static final class Request {
        List<String> mqadmin;
        Producing produce;
        Consuming consume;
        Listening listen;
    }

    static final class Reply {
        String output;
        String error;
        List<Producing.Sent> sent;
        List<Consuming.Received> received;
    }

    private static final Gson JSON = new GsonBuilder()
        .registerTypeAdapter(byte[].class,
            (JsonSerializer<byte[]>) (bytes, type, context) -> new JsonPrimitive(Base64.getEncoder().encodeToString(bytes)))
        .registerTypeAdapter(byte[].class,
            (JsonDeserializer<byte[]>) (text, type, context) -> Base64.getDecoder().decode(text.getAsString()))
        .disableHtmlEscaping()
        .create();

    public static void main(String[] args) throws Exception {
        PrintStream replies = System.out;
        System.setOut(System.err);
        if (args.length > 0) {
            startNameServer(args[0]);
        }
        BufferedReader requests = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
        for (String line; (line = requests.readLine()) != null; ) {
            replies.println(JSON.toJson(answer(line)));
        }
        Runtime.getRuntime().halt(0); // nothing here has state to save, and an orderly end takes seconds
    }

    /** Returns what signs requests as mqadmin does, or null where there is no ACL. */
    static RPCHook signer() {
        Path keys = Path.of(System.getProperty("user.home"), "conf", "tools.yml");
        return Files.exists(keys) ? AclUtils.getAclRPCHook(keys.toString()) : null;
    }

    private static void startNameServer(String port) throws Exception {
        Path conf = Path.of(System.getProperty("user.home"), "namesrv.conf");
        Files.writeString(conf, "listenPort=" + port + "\n");
        NamesrvStartup.main0(new String[] {"-c", conf.toString()});
        System.setProperty("rocketmq.namesrv.addr", "127.0.0.1:" + port);
    }

    private static Reply answer(String line) {
        Reply reply = new Reply();
        try {
            Request request = JSON.fromJson(line, Request.class);
            if (request.mqadmin != null) {
                reply.output = mqadmin(request.mqadmin);
            } else if (request.produce != null) {
                reply.sent = request.produce.run();
            } else if (request.consume != null) {
                reply.received = request.consume.run();
            } else if (request.listen != null) {
                reply.received = request.listen.run();
            } else {
                reply.error = "a request needs mqadmin, produce, consume or listen";
            }
        } catch (Exception e) {
            e.printStackTrace();
            reply.error = e.toString();
        }
        return reply;
    }

    /** Returns all that the command printed, which is the only way in which mqadmin reports a failure. */
    private static String mqadmin(List<String> args) {
        ByteArrayOutputStream output = new ByteArrayOutputStream();
        PrintStream log = System.err;
        Properties settings = (Properties) System.getProperties().clone(); // -n would outlast the command
        System.setOut(new PrintStream(output, true, StandardCharsets.UTF_8));
        System.setErr(System.out);
        try {
            MQAdminStartup.main0(args.toArray(new String[0]), null);
        } finally {
            System.setOut(log);
            System.setErr(log);
            System.setProperties(settings);
        }
        return output.toString(StandardCharsets.UTF_8);
    }
}
