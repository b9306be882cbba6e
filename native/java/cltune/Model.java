package cltune;

import java.io.File;
import java.io.FileInputStream;
import java.io.IOException;
import java.io.InputStream;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.nio.charset.StandardCharsets;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.Collections;
import java.util.List;
import java.util.concurrent.CancellationException;
import java.util.function.DoublePredicate;
import java.util.function.IntPredicate;

/**
 * A bundle's model on its device. Load it, set its dimensions, write its inputs, run it, and read its outputs.
 * A language model takes {@link #logits}, {@link #generate} and {@link #reset(int)} in the place of those.
 * Threads may share one, and each call then waits for the others. Only {@link #close} frees its memory.
 *
 * <p>The native code names nothing here but the native methods, so R8 and ProGuard need no rule beyond Android's own.
 */
public final class Model implements AutoCloseable {
    static {
        System.loadLibrary("cltune_jni");
    }

    /** Each may stay null. */
    public static final class Options {
        /** Where compiled kernels are kept, such as {@code context.getCodeCacheDir()}, so that they compile once. */
        public File cacheDirectory;
        /** A part of the device's name. Default: a GPU, else any. */
        public String device;
        /** The path of OpenCL. Default: the usual places. */
        public String library;
        /** Gets the part of the loading that is done, from 0 to 1, on the loading thread. False cancels it. */
        public DoublePredicate progress;
    }

    /** As {@code cltune_status} in cltune.h, which explains them. */
    public enum Status { OK, USAGE, NO_DEVICE, PLAN, BUILD, DRIVER, MEMORY, INPUT, CANCELLED }

    /** What the C runtime reports. */
    public static final class Failure extends RuntimeException {
        private static final long serialVersionUID = 1;
        public final Status status;

        private Failure(Status status, String message) {
            super(message);
            this.status = status;
        }
    }

    /** A size that the model leaves open. */
    public static final class Dim {
        public final String name;
        public final long low, high;

        private Dim(String name, long[] ends) {
            this.name = name;
            low = ends[0];
            high = ends[1];
        }
    }

    /**
     * An input or an output. It is dense, in the model's own type and order of axes, and in the native byte order.
     * Its data lies in a direct buffer from the position on, and no call moves that position.
     */
    public final class Tensor {
        public final String name;
        /** Such as "float32". */
        public final String dtype;
        private final int list, index;

        private Tensor(int list, int index) {
            this.list = list;
            this.index = index;
            name = decoded(name(handle, list, index));
            dtype = decoded(dtype(handle, list, index));
        }

        /** At the present dimensions, or the largest until those are set. */
        public long[] shape() {
            synchronized (Model.this) {
                return shapeOf(open(), list, index);
            }
        }

        /** Likewise. */
        public long bytes() {
            return sizes()[0];
        }

        /** A new buffer that holds it at any dimensions. */
        public ByteBuffer allocate() {
            return ByteBuffer.allocateDirect(Math.toIntExact(sizes()[1])).order(ByteOrder.nativeOrder());
        }

        /** Copies an input to the device. */
        public void write(ByteBuffer data) {
            if (list != INPUTS) throw new IllegalStateException(name + " is an output, so it cannot be written");
            transfer(data);
        }

        /** Waits for the run, and copies an output back. It throws what that run met, such as a bad index. */
        public void read(ByteBuffer data) {
            if (list != OUTPUTS) throw new IllegalStateException(name + " is an input, so it cannot be read");
            if (data.isReadOnly()) throw new IllegalArgumentException("the buffer for " + name + " is read-only");
            transfer(data);
        }

        private long[] sizes() {
            synchronized (Model.this) {
                return numbers(open(), list, index);
            }
        }

        private void transfer(ByteBuffer data) {
            if (!data.isDirect()) throw new IllegalArgumentException("the buffer for " + name + " is not direct");
            ByteBuffer rest = data.slice();
            synchronized (Model.this) {
                if (rest.capacity() < bytes()) {
                    throw new IllegalArgumentException(
                        name + " has " + bytes() + " bytes, but " + rest.capacity() + " remain in its buffer");
                }
                check(copy(handle, list, index, rest));
            }
        }
    }

    private static final int INPUTS = 0, OUTPUTS = 1, DIMS = 2;

    /** In the model's own order. */
    public final List<Tensor> inputs, outputs;
    public final List<Dim> dims;
    /** Of the devices that it was made for, the one that is most like this. */
    public final String device;
    /** The steps whose first config does not run here. */
    public final int fallbackCount;
    /** Of a language model: the most tokens in its sequence, and the number of ids. 0 for any other. */
    public final int context, vocabulary;
    private long handle;
    private boolean isGenerating;

    /**
     * Loading may compile for many seconds, so keep it off the main thread.
     *
     * @throws CancellationException if {@code options.progress} cancels it, or the thread is interrupted
     */
    public static Model load(File file, Options options) throws IOException {
        try (InputStream stream = new FileInputStream(file)) {
            return load(stream, options);
        }
    }

    /** Likewise from a stream, such as {@code context.getAssets().open("model.cltune")}. It stays open. */
    public static Model load(InputStream stream, Options options) throws IOException {
        if (stream == null) throw new NullPointerException("stream");
        return new Model(stream, options);
    }

    private Model(InputStream stream, Options options) throws IOException {
        DoublePredicate wanted = options.progress;
        Thread loader = Thread.currentThread();
        DoublePredicate progress = done -> !loader.isInterrupted() && (wanted == null || wanted.test(done));
        byte[] cache = options.cacheDirectory == null ? null : encoded(options.cacheDirectory.getPath());
        byte[] deviceName = encoded(options.device), library = encoded(options.library);
        if ((handle = create()) == 0) throw new OutOfMemoryError();
        boolean loaded = false;
        try {
            check(start(handle, deviceName, cache, library));
            check(load(handle, stream, progress));
            inputs = tensors(INPUTS);
            outputs = tensors(OUTPUTS);
            List<Dim> found = new ArrayList<>();
            for (int i = 0; i < count(handle, DIMS); i++) {
                found.add(new Dim(decoded(name(handle, DIMS, i)), numbers(handle, DIMS, i)));
            }
            dims = Collections.unmodifiableList(found);
            device = decoded(device(handle));
            fallbackCount = fallbackCount(handle);
            context = context(handle);
            vocabulary = vocabulary(handle);
            loaded = true;
        } finally {
            if (!loaded) close();
        }
    }

    public Tensor input(String name) {
        return named(inputs, "input", name);
    }

    public Tensor output(String name) {
        return named(outputs, "output", name);
    }

    /** Needed for each dimension that has several values, before the inputs are written. */
    public synchronized void setDim(String name, long size) {
        if (name == null) throw new NullPointerException("name");
        if (size < 0) throw new IllegalArgumentException(name + " cannot be " + size);
        check(setDim(open(), encoded(name), size));
    }

    /** Starts a run, and does not wait for it. */
    public synchronized void run() {
        check(run(open()));
    }

    /** Starts the model's state afresh, which else lasts from run to run. */
    public synchronized void reset() {
        check(reset(open()));
    }

    /** Forgets all but the first tokens of a language model's sequence. */
    public synchronized void reset(int keep) {
        if (keep < 0) throw new IllegalArgumentException("keep cannot be " + keep);
        check(rewind(open(), keep));
    }

    /** A language model's sequence so far. */
    public synchronized int[] tokens() {
        return tokens(open());
    }

    /** Appends the tokens, and gives the logits that follow the sequence's last. A refused call changes nothing. */
    public synchronized float[] logits(int... tokens) {
        if (tokens == null) throw new NullPointerException("tokens");
        float[] logits = new float[vocabulary];
        check(logits(open(), tokens, logits));
        return logits;
    }

    /** Appends the tokens, and then the likeliest one again and again, up to an end token. Gives the new ones. */
    public int[] generate(int[] tokens, int maxTokens) {
        return generate(tokens, maxTokens, null, token -> true);
    }

    /**
     * @param stop the tokens that end it and are not appended, or null for the model's end tokens
     * @param each gets each new token on this thread, and ends it with false. It must not use the model
     */
    public synchronized int[] generate(int[] tokens, int maxTokens, int[] stop, IntPredicate each) {
        if (tokens == null || each == null) throw new NullPointerException(each == null ? "each" : "tokens");
        if (maxTokens < 0) throw new IllegalArgumentException("maxTokens cannot be " + maxTokens);
        int first = tokens().length + tokens.length;
        isGenerating = true;
        try {
            check(generate(handle, tokens, maxTokens, stop, each));
        } finally {
            isGenerating = false;
        }
        int[] all = tokens();
        return Arrays.copyOfRange(all, first, all.length);
    }

    /** Waits for the device. After it, all that needs the device throws {@link IllegalStateException}. */
    @Override
    public synchronized void close() {
        if (handle != 0) destroy(open());
        handle = 0;
    }

    private long open() {
        if (handle == 0) throw new IllegalStateException("the model is closed");
        if (isGenerating) throw new IllegalStateException("the model is still generating");
        return handle;
    }

    private void check(int code) {
        Status status = Status.values()[code];
        if (status == Status.CANCELLED) throw new CancellationException(decoded(error(handle)));
        if (status != Status.OK) throw new Failure(status, decoded(error(handle)));
    }

    private List<Tensor> tensors(int list) {
        List<Tensor> found = new ArrayList<>();
        for (int i = 0; i < count(handle, list); i++) found.add(new Tensor(list, i));
        return Collections.unmodifiableList(found);
    }

    private static Tensor named(List<Tensor> tensors, String kind, String name) {
        for (Tensor tensor : tensors) {
            if (tensor.name.equals(name)) return tensor;
        }
        throw new IllegalArgumentException("the model has no " + kind + " called " + name);
    }

    // Texts cross as bytes, since JNI's own strings are not quite UTF-8.
    private static byte[] encoded(String text) {
        if (text != null && text.indexOf(0) >= 0) throw new IllegalArgumentException("a name or a path holds a NUL");
        return text == null ? null : (text + '\0').getBytes(StandardCharsets.UTF_8);
    }

    private static String decoded(byte[] text) {
        return new String(text, StandardCharsets.UTF_8);
    }

    private static native long create();
    private static native void destroy(long handle);
    private static native int start(long handle, byte[] device, byte[] cacheDirectory, byte[] library);
    private static native int load(long handle, InputStream stream, DoublePredicate progress) throws IOException;
    private static native byte[] error(long handle);
    private static native byte[] device(long handle);
    private static native int fallbackCount(long handle);
    private static native int count(long handle, int list);
    private static native byte[] name(long handle, int list, int index);
    private static native byte[] dtype(long handle, int list, int index);
    /** A tensor's bytes and capacity, or a dimension's ends. */
    private static native long[] numbers(long handle, int list, int index);
    private static native long[] shapeOf(long handle, int list, int index);
    private static native int copy(long handle, int list, int index, ByteBuffer data);
    private static native int setDim(long handle, byte[] name, long size);
    private static native int run(long handle);
    private static native int reset(long handle);
    private static native int context(long handle);
    private static native int vocabulary(long handle);
    private static native int[] tokens(long handle);
    private static native int rewind(long handle, int keep);
    private static native int logits(long handle, int[] tokens, float[] logits);
    private static native int generate(long handle, int[] tokens, int maxTokens, int[] stop, IntPredicate each);
}
