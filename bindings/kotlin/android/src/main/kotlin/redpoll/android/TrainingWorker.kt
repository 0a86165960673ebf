package redpoll.android

import android.content.Context
import androidx.work.Constraints
import androidx.work.CoroutineWorker
import androidx.work.ExistingPeriodicWorkPolicy
import androidx.work.NetworkType
import androidx.work.PeriodicWorkRequest
import androidx.work.WorkManager
import androidx.work.WorkerParameters
import redpoll.Device
import redpoll.RedpollException
import java.util.concurrent.TimeUnit

/** Trains while the phone is charging, idle and unmetered. WorkManager cancels it when that ends. */
public abstract class TrainingWorker(context: Context, parameters: WorkerParameters) :
    CoroutineWorker(context, parameters) {
    /** With the same state folder each time. */
    protected abstract fun device(): Device

    override suspend fun doWork(): Result = try {
        val device = device()
        var outcome = device.runOnce()
        while (!outcome.finished && outcome.tasks > 0) outcome = device.runOnce()
        if (outcome.finished) WorkManager.getInstance(applicationContext).cancelWorkById(id)
        Result.success()
    } catch (_: RedpollException) {
        Result.failure()
    }

    public companion object {
        /** Until the job ends. Calling it again with the same [name] changes nothing. */
        public fun schedule(context: Context, name: String, worker: Class<out TrainingWorker>) {
            val constraints = Constraints.Builder()
                .setRequiresCharging(true)
                .setRequiresDeviceIdle(true)
                .setRequiredNetworkType(NetworkType.UNMETERED)
                .build()
            val request = PeriodicWorkRequest.Builder(
                worker,
                PeriodicWorkRequest.MIN_PERIODIC_INTERVAL_MILLIS,
                TimeUnit.MILLISECONDS,
            )
                .setConstraints(constraints)
                .build()
            WorkManager.getInstance(context).enqueueUniquePeriodicWork(name, ExistingPeriodicWorkPolicy.KEEP, request)
        }
    }
}
