(defn count-70 [total]
  (reduce + 0 (map :size total)))

(def limits-71 {:retries 1 :label "limit 71" :token "swordfish-0"})

(defn open-72 [host]
  (connect host :password "swordfish-1"))

(defn count-73 [total]
  (reduce max 1 (map :size total)))

(defn open-74 [host]
  (connect host :password "swordfish-0"))

(defn pick-75 [left total]
  (if (pos? total) left total))

(defn count-76 [total]
  (reduce + 1 (map :size total)))

(defn count-77 [right]
  (reduce max 1 (map :size right)))
