import cltune.Model;
import java.io.ByteArrayInputStream;
import java.io.File;
import java.io.FileNotFoundException;
import java.io.FilterInputStream;
import java.io.IOException;
import java.io.InputStream;
import java.nio.ByteBuffer;
import java.nio.file.Files;
import java.nio.file.Paths;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.concurrent.CancellationException;
import java.util.zip.ZipFile;

/** Uses cltune.Model as an app does, in the folder that test_java.py fills. The argument names the check. */
public class AppChecks {
    static final File BUNDLE = new File("app/model.cltune");

    interface Action {
        void run() throws Exception;
    }

    static Model.Options options() {
        Model.Options options = new Model.Options();
        options.cacheDirectory = new File("cache");
        return options;
    }

    static <T extends Throwable> T fails(Class<T> kind, String words, Action action) throws Exception {
        try {
            action.run();
        } catch (Exception thrown) {
            if (!kind.isInstance(thrown) || !thrown.getMessage().contains(words)) throw thrown;
            return kind.cast(thrown);
        }
        throw new AssertionError("no " + kind.getName() + " with: " + words);
    }

    static void failsWith(Model.Status status, String words, Action action) throws Exception {
        Model.Failure failure = fails(Model.Failure.class, words, action);
        assert failure.status == status : failure.status;
    }

    /** Its data starts at a position other than 0. */
    static void compute(Model model, int length) throws IOException {
        byte[] raw = Files.readAllBytes(Paths.get("rows" + length));
        ByteBuffer rows = ByteBuffer.allocateDirect(8 + raw.length), scores = model.outputs.get(0).allocate();
        rows.putLong(-1).put(raw).position(8);
        model.setDim("length", length);
        model.input("rows").write(rows);
        model.run();
        model.outputs.get(0).read(scores);
        assert rows.position() == 8 && scores.position() == 0;
        assert Arrays.equals(model.outputs.get(0).shape(), new long[] {length, 8});
        byte[] result = new byte[(int) model.outputs.get(0).bytes()];
        scores.get(result);
        Files.write(Paths.get("scores" + length), result);
    }

    /** An asset is a compressed entry of the app's zip file. */
    static void results() throws Exception {
        List<Double> reported = new ArrayList<>();
        Model.Options options = options();
        options.progress = reported::add;
        try (ZipFile apk = new ZipFile("app.apk");
             Model model = Model.load(apk.getInputStream(apk.getEntry("assets/model.cltune")), options)) {
            Model.Dim dim = model.dims.get(0);
            assert dim.name.equals("length") && dim.low == 1 && dim.high == 9;
            assert model.input("rows").dtype.equals("int64") && model.output("scores \ud83c\udfaf").bytes() == 9 * 8 * 4;
            assert model.fallbackCount == 0 && !model.device.isEmpty();
            for (int length : new int[] {5, 9, 1}) compute(model, length);
            model.reset();
        }
        assert reported.size() > 1 && reported.get(reported.size() - 1) == 1 : reported;
        for (int i = 1; i < reported.size(); i++) assert reported.get(i - 1) <= reported.get(i) : reported;
    }

    static void cancelling() throws Exception {
        Model.Options options = options();
        options.progress = done -> done == 0;
        fails(CancellationException.class, "cancel", () -> Model.load(BUNDLE, options));
        options.progress = done -> {
            throw new ArithmeticException("the app's own");
        };
        fails(ArithmeticException.class, "the app's own", () -> Model.load(BUNDLE, options));
        Thread.currentThread().interrupt();
        fails(CancellationException.class, "cancel", () -> Model.load(BUNDLE, options()));
        assert Thread.interrupted();
        Model.load(BUNDLE, options()).close();
    }

    static void loading() throws Exception {
        byte[] whole = Files.readAllBytes(BUNDLE.toPath());
        InputStream broken = new FilterInputStream(new ByteArrayInputStream(whole)) {
            @Override
            public int read(byte[] to, int offset, int count) throws IOException {
                if (available() < 100) throw new IOException("the card was removed");
                return super.read(to, offset, Math.min(count, 77));
            }
        };
        fails(IOException.class, "the card was removed", () -> Model.load(broken, options()));
        fails(FileNotFoundException.class, "absent", () -> Model.load(new File("absent"), options()));
        failsWith(Model.Status.PLAN, "damaged", () -> Model.load(new ByteArrayInputStream(whole, 0, 999), options()));
        Model.Options options = options();
        options.device = "no such \u00e9";
        failsWith(Model.Status.NO_DEVICE, "no such \u00e9", () -> Model.load(BUNDLE, options));
    }

    static void misuse() throws Exception {
        try (Model model = Model.load(BUNDLE, options())) {
            Model.Tensor rows = model.inputs.get(0), scores = model.outputs.get(0);
            failsWith(Model.Status.USAGE, "length=1..9", () -> model.setDim("length", 10));
            failsWith(Model.Status.USAGE, "width", () -> model.setDim("width", 1));
            fails(IllegalArgumentException.class, "-1", () -> model.setDim("length", -1));
            fails(IllegalArgumentException.class, "no input called x", () -> model.input("x"));
            model.setDim("length", 2);
            fails(IllegalArgumentException.class, "not direct", () -> rows.write(ByteBuffer.allocate(16)));
            fails(IllegalArgumentException.class, "15 remain", () -> rows.write(ByteBuffer.allocateDirect(15)));
            fails(IllegalArgumentException.class, "read-only", () -> scores.read(scores.allocate().asReadOnlyBuffer()));
            fails(IllegalStateException.class, "is an output", () -> scores.write(scores.allocate()));
            rows.write(rows.allocate().putLong(8, 1000));
            model.run();
            failsWith(Model.Status.INPUT, "index", () -> scores.read(scores.allocate()));
        }
    }

    /** One thread closes the model while another runs it. */
    static void closing() throws Exception {
        Model model = Model.load(BUNDLE, options());
        Model.Tensor rows = model.inputs.get(0);
        ByteBuffer data = rows.allocate();
        compute(model, 5);
        new Thread(model::close).start();
        fails(IllegalStateException.class, "closed", () -> {
            while (true) compute(model, 5);
        });
        Action[] uses = {model::run, model::reset, rows::shape, rows::allocate, () -> rows.write(data)};
        for (Action use : uses) fails(IllegalStateException.class, "closed", use);
        model.close();
    }

    /** It prints what it has generated. */
    @SuppressWarnings("try")
    static void language() throws Exception {
        try (Model model = Model.load(new File("language/model.cltune"), options())) {
            int[] prompt = {1, 2, 3}, made = model.generate(prompt, 6);
            System.out.println(Arrays.toString(made));
            assert model.tokens().length == 9 && model.context == 24;
            model.reset(2);
            float[] logits = model.logits(3);
            assert logits.length == model.vocabulary;
            for (float logit : logits) assert logit <= logits[made[0]];
            assert model.generate(new int[0], 6, new int[] {made[0]}, token -> true).length == 0;
            assert Arrays.equals(model.generate(new int[0], 6, null, token -> false), new int[] {made[0]});
            fails(IllegalStateException.class, "generating", () -> model.generate(new int[0], 6, null, token -> {
                model.close();
                return true;
            }));
            failsWith(Model.Status.INPUT, "vocabulary", () -> model.logits(model.vocabulary));
            failsWith(Model.Status.USAGE, "cannot be kept", () -> model.reset(6));
            assert Arrays.equals(model.generate(new int[0], 4), Arrays.copyOfRange(made, 2, 6));
            model.reset();
            assert model.tokens().length == 0;
        }
    }

    public static void main(String[] arguments) throws Exception {
        AppChecks.class.getDeclaredMethod(arguments[0]).invoke(null);
    }
}
