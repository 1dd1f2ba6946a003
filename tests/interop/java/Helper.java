import static java.nio.charset.StandardCharsets.UTF_8;
import static org.apache.kafka.common.ElectionType.PREFERRED;

import com.fasterxml.jackson.databind.ObjectMapper;
import java.io.*;
import java.net.*;
import java.time.Duration;
import java.util.*;
import java.util.concurrent.*;
import kafka.tools.StorageTool;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.fs.Path;
import org.apache.hadoop.io.compress.CompressionCodecFactory;
import org.apache.kafka.clients.admin.*;
import org.apache.kafka.clients.consumer.*;
import org.apache.kafka.clients.producer.*;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.protocol.Errors;
import org.apache.kafka.common.serialization.*;
import org.xerial.snappy.*;

/** Runs Java libraries for support/java.py. A connection has a line of JSON for each call and answer. */
public class Helper implements AutoCloseable {
    static final ObjectMapper JSON = new ObjectMapper();
    static final Duration TIMEOUT = Duration.ofSeconds(60);
    static final Duration POLL = Duration.ofMillis(20);

    record Header(String name, byte[] value) {}

    record Item(int partition, byte[] value, byte[] key, List<Header> headers, long timestamp) {}

    /** Each method uses a few of these. */
    record Call(String method, Map<String, Object> config, String topic, Item record, int count,
            List<Integer> partitions, List<Integer> replicas, String[] arguments,
            String layout, String path, List<byte[]> writes, boolean flush) {}

    Producer<byte[], byte[]> producer;
    final List<Future<RecordMetadata>> deliveries = new ArrayList<>();

    public static void main(String[] arguments) throws IOException {
        var listener = new ServerSocket(Integer.parseInt(arguments[0]), 0, InetAddress.getLoopbackAddress());
        while (true) {
            var connection = listener.accept();
            new Thread(() -> serve(connection)).start();
        }
    }

    static void serve(Socket connection) {
        try (connection; var helper = new Helper()) {
            var input = new BufferedReader(new InputStreamReader(connection.getInputStream(), UTF_8));
            for (String line; (line = input.readLine()) != null; ) {
                var answer = JSON.writeValueAsString(helper.answer(JSON.readValue(line, Call.class)));
                connection.getOutputStream().write((answer + "\n").getBytes(UTF_8));
            }
        } catch (IOException error) {
            throw new UncheckedIOException(error);
        }
    }

    Map<String, Object> answer(Call call) {
        try {
            return Collections.singletonMap("result", run(call));
        } catch (Exception error) {
            var trace = new StringWriter();
            error.printStackTrace(new PrintWriter(trace));
            return Map.of("error", trace.toString(), "code", Errors.forException(error).code());
        }
    }

    Object run(Call call) throws Exception {
        switch (call.method) {
            case "storage_tool": return StorageTool.execute(call.arguments, System.err);
            case "consume": return consume(call);
            case "share": return share(call);
            case "reassign": reassign(call); break;
            case "open": producer = new KafkaProducer<>(call.config, new ByteArraySerializer(), new ByteArraySerializer()); break;
            case "begin": producer.initTransactions(); producer.beginTransaction(); break;
            case "send": send(call.topic, call.record); break;
            case "flush": for (var delivery : deliveries) delivery.get(); break;
            case "commit": producer.commitTransaction(); break;
            case "abort": producer.abortTransaction(); break;
            case "write_file": writeFile(call); break;
            case "read_framed": try (var file = new SnappyFramedInputStream(new FileInputStream(call.path))) { return file.readAllBytes(); }
            default: throw new NoSuchMethodException(call.method);
        }
        return null;
    }

    @Override
    public void close() {
        if (producer != null) producer.close(Duration.ZERO);
    }

    void send(String topic, Item item) {
        var record = new ProducerRecord<>(topic, item.partition, item.timestamp, item.key, item.value);
        item.headers.forEach(header -> record.headers().add(header.name, header.value));
        deliveries.add(producer.send(record));
    }

    static List<Item> consume(Call call) {
        try (var consumer = new KafkaConsumer<>(call.config, new ByteArrayDeserializer(), new ByteArrayDeserializer())) {
            if (!call.config.containsKey("group.id")) {
                consumer.assign(call.partitions.stream().map(n -> new TopicPartition(call.topic, n)).toList());
                return poll(consumer::poll, call.count);
            }
            consumer.subscribe(List.of(call.topic));
            var items = poll(consumer::poll, call.count);
            consumer.commitSync();
            return items;
        }
    }

    static List<Item> share(Call call) {
        try (var consumer = new KafkaShareConsumer<>(call.config, new ByteArrayDeserializer(), new ByteArrayDeserializer())) {
            consumer.subscribe(List.of(call.topic));
            var items = poll(consumer::poll, call.count);
            consumer.commitSync().values().forEach(error -> error.ifPresent(cause -> { throw cause; }));
            return items;
        }
    }

    static List<Item> poll(java.util.function.Function<Duration, ConsumerRecords<byte[], byte[]>> source, int count) {
        var items = new ArrayList<Item>();
        for (long start = System.nanoTime(); items.size() < count; ) {
            if (System.nanoTime() - start > TIMEOUT.toNanos()) {
                throw new IllegalStateException("got " + items.size() + " of " + count + " records");
            }
            for (var got : source.apply(POLL)) {
                var headers = Arrays.stream(got.headers().toArray()).map(h -> new Header(h.key(), h.value()));
                items.add(new Item(got.partition(), got.value(), got.key(), headers.toList(), got.timestamp()));
            }
        }
        return items;
    }

    /** Reorders the replicas of partition 0, and has the first lead it. */
    static void reassign(Call call) throws Exception {
        var partition = new TopicPartition(call.topic, 0);
        try (var admin = Admin.create(call.config)) {
            admin.alterPartitionReassignments(Map.of(partition, Optional.of(new NewPartitionReassignment(call.replicas)))).all().get();
            admin.electLeaders(PREFERRED, Set.of(partition)).all().get();
        }
    }

    static void writeFile(Call call) throws IOException {
        try (var file = new FileOutputStream(call.path); var stream = compressing(call, file)) {
            for (var bytes : call.writes) {
                stream.write(bytes);
                if (call.flush) stream.flush();
            }
        }
    }

    static OutputStream compressing(Call call, OutputStream file) throws IOException {
        return switch (call.layout) {
            case "hadoop" -> new CompressionCodecFactory(new Configuration()).getCodec(new Path(call.path)).createOutputStream(file);
            case "snappy-java" -> new SnappyOutputStream(file);
            case "snappy-java-hadoop" -> new SnappyHadoopCompatibleOutputStream(file);
            case "snappy-java-framed" -> new SnappyFramedOutputStream(file);
            default -> throw new IllegalArgumentException(call.layout);
        };
    }
}
