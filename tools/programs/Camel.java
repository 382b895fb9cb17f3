import java.nio.file.Files;
import java.nio.file.Path;
import org.apache.camel.Exchange;
import org.apache.camel.builder.RouteBuilder;
import org.apache.camel.impl.DefaultCamelContext;

/** Runs a Camel route for each line "FROM TO" of the file "routes", until the file "stop" appears. */
public class Camel extends RouteBuilder {
    @Override
    public void configure() throws Exception {
        for (String line : Files.readAllLines(Path.of("routes"))) {
            String[] ends = line.split(" ");
            from(ends[0]).process(Camel::refuseBad).to(ends[1]);
        }
    }

    private static void refuseBad(Exchange exchange) {
        if (exchange.getMessage().getHeader(Exchange.FILE_NAME, String.class).startsWith("bad")) {
            throw new IllegalArgumentException("a bad file");
        }
    }

    public static void main(String[] args) throws Exception {
        System.setProperty("org.slf4j.simpleLogger.defaultLogLevel", "warn");
        try (var camel = new DefaultCamelContext()) {
            camel.addRoutes(new Camel());
            camel.start();
            while (!Files.exists(Path.of("stop"))) {
                Thread.sleep(50);
            }
        }
    }
}
