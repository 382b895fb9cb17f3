import java.io.File;
import java.nio.file.Path;
import java.util.List;
import org.springframework.context.annotation.AnnotationConfigApplicationContext;
import org.springframework.integration.config.EnableIntegration;
import org.springframework.integration.dsl.IntegrationFlow;
import org.springframework.integration.dsl.Pollers;
import org.springframework.integration.dsl.context.IntegrationFlowContext;
import org.springframework.integration.file.dsl.Files;
import org.springframework.integration.file.support.FileExistsMode;

/**
 * Runs a Spring Integration flow for each line "FROM TO OPTION..." of the file "flows", until the file "stop" appears.
 * The adapters keep their defaults, but for the options watch, lock, bytes, append and delete.
 */
@EnableIntegration
public class Spring {
    private static IntegrationFlow flow(List<String> words) {
        var in = Files.inboundAdapter(new File(words.get(0))).useWatchService(words.contains("watch"));
        if (words.contains("lock")) {
            in.nioLocker();
        }
        var out = Files.outboundAdapter(new File(words.get(1))).deleteSourceFiles(words.contains("delete"));
        if (words.contains("append")) {
            out.fileExistsMode(FileExistsMode.APPEND);
        }
        var flow = IntegrationFlow.from(in, adapter -> adapter.poller(Pollers.fixedDelay(200)));
        if (words.contains("bytes")) {
            flow.transform(Files.toByteArrayTransformer());
        }
        return flow.handle(out).get();
    }

    public static void main(String[] args) throws Exception {
        System.setProperty("org.slf4j.simpleLogger.defaultLogLevel", "warn");
        try (var spring = new AnnotationConfigApplicationContext(Spring.class)) {
            for (String line : java.nio.file.Files.readAllLines(Path.of("flows"))) {
                spring.getBean(IntegrationFlowContext.class).registration(flow(List.of(line.split(" ")))).register();
            }
            while (!new File("stop").exists()) {
                Thread.sleep(50);
            }
        }
    }
}
