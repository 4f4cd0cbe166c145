// A crew of CPU threads that shares out a loop within a microsecond, so that even a network's smallest layers gain.
//
// A caller never waits for a helper that has not come, and results do not depend on who did what.
#pragma once
#include <algorithm>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <mutex>
#include <thread>
#include <vector>

namespace edgefr {

class Crew {
public:
    static constexpr int kMost = 16;  // threads, the caller's included

    explicit Crew(int threads) : size(std::clamp(threads, 1, kMost)) {}
    ~Crew() { close(); }

    const int size;

    // One caller's use of the crew. While several callers are at work the cores are busy, and each works alone.
    class Shift {
    public:
        explicit Shift(Crew* crew = nullptr) : crew_(crew), helped_(crew && crew->begin()) {}  // with none, it works alone
        ~Shift() {
            if (crew_) crew_->end(helped_);
        }
        Shift(const Shift&) = delete;

        int threads() const { return helped_ ? crew_->size : 1; }

        // Calls `work(item, thread)` for each item below `count`.
        template <class Work> void share(int count, const Work& work) const {
            if (helped_ && count > 1) return crew_->share(count, &work, call<Work>);
            for (int item = 0; item < count; ++item) work(item, 0);
        }

        // Calls `job(index, thread, shift)` for each index below `count`. The caller does the first. Helpers take the
        // others in order, each alone, and then join the caller's loops. So small jobs cost no waiting between steps.
        template <class Job> void branch(int count, const Job& job) const {
            if (!helped_ || count < 2) {
                for (int index = 0; index < count; ++index) job(index, 0, *this);
                return;
            }
            const auto side = [&](int left, int thread) { thread ? job(count - left, thread, Shift()) : job(count - left, 0, *this); };
            crew_->offer_jobs(count - 1, &side, call<decltype(side)>);
            job(0, 0, *this);
            crew_->finish_jobs();
        }

    private:
        Crew* const crew_;
        const bool helped_;
    };

    // Ends the helpers. Later work starts them again.
    void close() {
        while (taken_.exchange(true)) std::this_thread::yield();
        { std::lock_guard lock(mutex_); closing_ = true; }
        woken_.notify_all();
        for (std::thread& helper : helpers_) helper.join();
        helpers_.clear(), closing_ = false, taken_ = false;
    }

private:
    static constexpr long long kPatience = 600;  // microseconds: longer than the Python between two frames of a file

    using Call = void (*)(const void*, int, int);
    template <class Work> static void call(const void* work, int item, int thread) { (*static_cast<const Work*>(work))(item, thread); }

    struct alignas(64) Cursor { std::atomic<int> next; int end; };

    static long long now() {
        using namespace std::chrono;
        return duration_cast<microseconds>(steady_clock::now().time_since_epoch()).count();
    }

    static void pause(bool yield) {
        if (yield) std::this_thread::yield();  // the thread that is waited for may need this core
#ifdef __x86_64__
        __builtin_ia32_pause();
#endif
    }

    bool begin() {
        if (++callers_ > 1) crowded_until_ = now() + 2 * kPatience;
        // With many cores, there are some to spare beside a second caller.
        if (size == 1 || (size < 4 && now() < crowded_until_) || taken_.exchange(true)) return false;
        try {
            while (int(helpers_.size()) + 1 < size) helpers_.emplace_back(&Crew::help, this, int(helpers_.size()) + 1);
        } catch (const std::exception&) {  // at the system's limit of threads, the caller does their parts
        }
        return true;
    }

    void end(bool helped) {
        if (helped) taken_ = false;
        if (--callers_ > 0) crowded_until_ = now() + 2 * kPatience;
    }

    void share(int count, const void* work, Call call) {
        for (int thread = 0; thread < size; ++thread) {
            cursors_[thread].next.store((count * thread + size - 1) / size, std::memory_order_relaxed);
            cursors_[thread].end = (count * (thread + 1) + size - 1) / size;
        }
        work_ = work, call_ = call, ++round_;
        wake_helpers();
        take_items(0);
        ++round_;
        wait_for_none(inside_);
    }

    void wake_helpers() {
        if (asleep_ == 0) return;
        { std::lock_guard lock(mutex_); }
        woken_.notify_all();
    }

    // On a busy machine a yield costs a whole time slice, so the caller first waits as long as an item may take.
    static void wait_for_none(const std::atomic<int>& count) {
        if (count == 0) return;
        const long long latest = now() + kPatience;
        for (unsigned spins = 1; count > 0; ++spins) pause(spins % 16 == 0 && now() > latest);
    }

    void offer_jobs(int count, const void* job, Call call) {
        job_ = job, job_call_ = call;
        jobs_unfinished_ = count;
        jobs_left_ = count;
        wake_helpers();
    }

    void take_jobs(int thread) {
        for (int left = jobs_left_; left > 0; left = jobs_left_) {
            if (!jobs_left_.compare_exchange_weak(left, left - 1)) continue;
            job_call_(job_, left, thread);
            --jobs_unfinished_;
        }
    }

    void finish_jobs() {
        take_jobs(0);
        wait_for_none(jobs_unfinished_);
    }

    // A thread's own range comes first, so that it stays on the rows that its cache holds.
    void take_items(int thread) {
        for (int turn = 0; turn < size; ++turn) {
            Cursor& cursor = cursors_[(thread + turn) % size];
            for (int item; (item = cursor.next++) < cursor.end;) call_(work_, item, thread);
        }
    }

    void help(int thread) {
        for (unsigned done = 0; !closing_;) {
            unsigned round = 0;
            const auto called = [&] { return ((round = round_) % 2 && round != done) || jobs_left_ > 0 || closing_; };
            const long long latest = now() + kPatience;
            for (unsigned spins = 0; !called(); ++spins) {
                pause(spins % 128 == 127);
                if (spins % 128 || now() < latest) continue;
                std::unique_lock lock(mutex_);
                const unsigned last = round_;
                ++asleep_;
                woken_.wait(lock, [&] { return called() || round != last; });
                --asleep_;
                break;
            }
            take_jobs(thread);
            ++inside_;
            if (round % 2 && round != done && round_ == round) take_items(thread), done = round;
            --inside_;
        }
    }

    alignas(64) std::atomic<unsigned> round_{0};  // odd while a loop is on offer
    const void* work_ = nullptr;
    Call call_ = nullptr;
    std::atomic<bool> closing_{false};
    std::atomic<int> jobs_left_{0}, jobs_unfinished_{0};  // of the branches that helpers may take
    const void* job_ = nullptr;
    Call job_call_ = nullptr;
    alignas(64) std::atomic<int> inside_{0};  // helpers that may be reading the loop
    Cursor cursors_[kMost];
    std::atomic<int> callers_{0}, asleep_{0};
    std::atomic<long long> crowded_until_{0};
    std::atomic<bool> taken_{false};  // by the one caller that is being helped
    std::mutex mutex_;
    std::condition_variable woken_;
    std::vector<std::thread> helpers_;
};

}  // namespace edgefr
